"""Draw the manual's pictures into docs/pictures, with those that the examples save.

python docs/pictures.py [NAME]...
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import make_circles, make_moons

import gpuml

DOCS = Path(__file__).resolve().parent
EXAMPLES = {path.stem: path for path in sorted((DOCS.parent / "examples").glob("*.py"))}
STRONG = ListedColormap(["#0072b2", "#d55e00", "#009e73"])
PALE = ListedColormap(["#c4dfee", "#f6d9c2"])
BARE = {"xticks": [], "yticks": []}


def boundaries():
    random = np.random.default_rng(0)
    cloud = random.normal(size=(300, 2))
    tables = [
        (cloud, cloud.sum(axis=1) + random.normal(0, 0.5, 300) > 0),
        make_moons(300, noise=0.2, random_state=0),
        make_circles(300, noise=0.13, factor=0.45, random_state=0),
    ]
    models = {
        "Logistic": gpuml.LogisticRegression(),
        "Normal Bayes": gpuml.NormalBayesClassifier(),
        "Tree": gpuml.DecisionTreeClassifier(max_depth=4),
        "Forest": gpuml.RandomForestClassifier(random_state=0),
        "Gradient boosting": gpuml.HistGradientBoostingClassifier(random_state=0),
        "Neighbours": gpuml.KNeighborsClassifier(),
        "SVM": gpuml.SVC(),
        "Perceptron": gpuml.MLPClassifier(30, solver="lbfgs", alpha=1, tol=0.01, random_state=0),
    }
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    grid = figure.subplots(len(tables), len(models), subplot_kw=BARE)
    axis = np.linspace(-2.7, 2.7, 150)
    plane = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    for panels, (X, y) in zip(grid, tables, strict=True):
        X, y = (X - X.mean(axis=0)) / X.std(axis=0), y.astype(int)
        for panel, model in zip(panels, models.values(), strict=True):
            regions = model.fit(X, y).predict(plane).reshape(len(axis), -1)
            panel.pcolormesh(axis, axis, regions, cmap=PALE, vmin=0, vmax=1)
            panel.scatter(*X.T, c=STRONG(y), s=4, linewidths=0)
            panel.set(xlim=axis[[0, -1]], ylim=axis[[0, -1]])
    for panel, name in zip(grid[0], models, strict=True):
        panel.set_title(name, fontsize=10)
    return figure


def clusters():
    random = np.random.default_rng(0)
    centres = np.repeat([[-2.2, 1.4], [0, 0], [1.2, -2.4]], 250, axis=0)
    X = centres + random.normal(size=(750, 2)) @ [[1.7, 1.1], [-0.22, 0.33]]
    models = {
        "KMeans": gpuml.KMeans(3, random_state=0),
        'GaussianMixture, "diag"': gpuml.GaussianMixture(3, covariance_type="diag", random_state=0),
        'GaussianMixture, "full"': gpuml.GaussianMixture(3, n_init=5, tol=1e-4, random_state=0),
    }
    figure = Figure(figsize=(8.4, 2.7), layout="constrained")
    panels = figure.subplots(1, len(models), subplot_kw=BARE)
    for panel, (name, model) in zip(panels, models.items(), strict=True):
        panel.scatter(*X.T, c=STRONG(model.fit_predict(X)), s=6, linewidths=0)
        panel.set_title(name, fontsize=10)
    return figure


def quantiles():
    random = np.random.default_rng(0)
    x = np.sort(random.uniform(0, 10, 3000))[:, None]
    y = (np.sin(x) + x / 3 + random.normal(size=x.shape) * (0.1 + x / 12)).ravel()
    low, middle, high = (
        gpuml.HistGradientBoostingRegressor("quantile", quantile=share, max_leaf_nodes=4)
        .fit(x, y)
        .predict(x)
        for share in (0.05, 0.5, 0.95)
    )
    rising = gpuml.HistGradientBoostingRegressor(monotonic_cst=[1]).fit(x, y).predict(x)
    figure = Figure(figsize=(8.4, 2.7), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True, subplot_kw=BARE)
    left.fill_between(x.ravel(), low, high, color=PALE(0))
    for panel, line, title in (
        (left, middle, 'loss="quantile" at 0.05, 0.5 and 0.95'),
        (right, rising, "monotonic_cst=[1]"),
    ):
        panel.scatter(x, y, c="0.55", s=2, linewidths=0)
        panel.plot(x, line, color=STRONG(0))
        panel.set_title(title, fontsize=10)
    return figure


DRAWN = {draw.__name__: draw for draw in (boundaries, clusters, quantiles)}

if __name__ == "__main__":
    for name in sys.argv[1:] or [*DRAWN, *EXAMPLES]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"{name}.png")
            if name in DRAWN:
                DRAWN[name]().savefig(path)
            else:
                subprocess.run([sys.executable, EXAMPLES[name]], cwd=folder, check=True)
            with Image.open(path) as image:  # A palette makes the file several times smaller.
                small = image.convert("RGB").quantize(128, Image.Quantize.FASTOCTREE)
        small.save(DOCS / "pictures" / path.name, optimize=True)
