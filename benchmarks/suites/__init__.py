"""One module per family. Each has a list `BENCHMARKS`, which is found by itself."""

import pkgutil
from dataclasses import replace
from importlib import import_module

MODEL_FAMILIES = {
    "forest": "Random forests",
    "boosting": "Trees and boosting",
    "depth": "Depth forests",
    "neighbors": "Nearest neighbours",
    "gaussian": "Gaussian models",
    "svm": "Support vector machines",
    "logistic": "Logistic regression",
    "linear": "Linear regression",
    "networks": "Perceptrons",
    "pca": "PCA",
    "sparse": "Sparse rows",
}
SECTIONS = MODEL_FAMILIES | {
    "images": "Images",
    "first": "The first run",
    "explain": "SHAP values",
    "opencv": "The drop-in for cv2.ml",
    "model": "OpenCV's model files",
    "onnx": "ONNX export",
    "large": "Data larger than memory",
    "distributed": "Dask",
    "shapes": "Unusual shapes",
}
"""By the first word of a module's name."""


def all_benchmarks(device="cpu"):
    """For "cuda", without the CPU's suites that need the readers of files, such as pyarrow."""
    names = [item.name for item in pkgutil.iter_modules(__path__)]
    names = [name for name in names if device == "cpu" or not name.startswith(("opencv", "shapes"))]
    names.sort(key=lambda name: list(SECTIONS).index(name.split("_")[0]))
    return [
        replace(benchmark, goals=_counted_once(benchmark), section=SECTIONS[name.split("_")[0]])
        for name in names
        for benchmark in import_module(f"{__name__}.{name}").BENCHMARKS
    ]


def _counted_once(benchmark):
    """A GPU workload counts from host arrays, as a CPU's does."""
    return {
        name: replace(goal, is_variant=True)
        if name.endswith("device arrays") and name.replace("device", "host") in benchmark.goals
        else goal
        for name, goal in benchmark.goals.items()
    }
