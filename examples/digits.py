"""Read handwritten digits with PCA and an SVM, tuned by scikit-learn's grid search.

    python examples/digits.py

The data are E. Alpaydin and C. Kaynak's, from the UCI Machine Learning Repository, as scikit-learn
ships them.
"""

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline

import gpuml

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

grid = {"pca__n_components": [10, 30], "svc__C": [1, 10]}
search = GridSearchCV(make_pipeline(gpuml.PCA(), gpuml.SVC()), grid, cv=3).fit(X_train, y_train)
predicted = search.predict(X_test)
is_right = predicted == y_test
print(f"Best: {search.best_params_}")
print(f"Accuracy {is_right.mean():.1%} on {len(y_test)} held-out digits")

figure = Figure(figsize=(8, 2.8), layout="constrained")
top, bottom = figure.subplots(2, 8)
for panel in (*top, *bottom):
    panel.set_axis_off()
for number, panel in enumerate(top):
    component = search.best_estimator_["pca"].components_[number]
    panel.imshow(component.reshape(8, 8), cmap="RdBu", vmin=-0.4, vmax=0.4)
    panel.set_title(f"Component {number + 1}", fontsize=9)
for panel, row in zip(bottom, np.argsort(is_right, kind="stable"), strict=False):  # mistakes first
    panel.imshow(X_test[row].reshape(8, 8), cmap="gray_r")
    colour = "black" if is_right[row] else "firebrick"
    panel.set_title(f"{y_test[row]} read as {predicted[row]}", fontsize=9, color=colour)
figure.savefig("digits.png")
print("Saved digits.png")
