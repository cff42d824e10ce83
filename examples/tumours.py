"""Compare classifiers on a small medical table, and draw a tree that a person can check.

    python examples/tumours.py

The data are W. Wolberg, W. Street and O. Mangasarian's measurements of breast tumours, from the UCI
Machine Learning Repository, as scikit-learn ships them.
"""

from sklearn.datasets import load_breast_cancer
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpuml

tumours = load_breast_cancer(as_frame=True)
X, y = tumours.data, tumours.target_names[tumours.target]

# Trees do not depend on the columns' units. Distances and penalties do.
tree = gpuml.DecisionTreeClassifier(max_depth=2)
models = {
    "Commonest class": DummyClassifier(),
    "Tree of depth 2": tree,
    "Forest": gpuml.RandomForestClassifier(random_state=0),
    "Gradient boosting": gpuml.HistGradientBoostingClassifier(random_state=0),
    "Neighbours": make_pipeline(StandardScaler(), gpuml.KNeighborsClassifier()),
    "SVM": make_pipeline(StandardScaler(), gpuml.SVC()),
    "Logistic regression": make_pipeline(StandardScaler(), gpuml.LogisticRegression()),
}
folds = StratifiedKFold(5, shuffle=True, random_state=0)
for name, model in models.items():
    errors = 1 - cross_val_score(model, X, y, cv=folds)
    print(f"{name:<20} {errors.mean():5.1%} wrong, from {errors.min():.1%} to {errors.max():.1%}")

print(tree.fit(X, y).export_text())
tree.plot().figure.savefig("tumours.png")
print("Saved tumours.png")
