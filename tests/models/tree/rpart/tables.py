"""Tables for rpart's oracle, from scikit-learn's data. As a script, it writes them to a folder."""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_diabetes, load_wine


def write_table(name, folder):
    """With the response last, a column of categories before it, and most with NaN."""
    if name == "wine.data":
        X, y = load_wine(return_X_y=True, as_frame=True)
        y = np.array(["x", "y", "z"])[y]
    else:
        X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
        X = X.round({"s2": 0})  # No column may have more values than there are bins.
    fifth = (X.pop(X.columns[2]).rank(method="first").to_numpy() - 1) * 5 // len(X)
    rows, columns = np.indices(X.shape)
    # Roots, since a held-out value halfway between two others goes right in rpart and left here.
    X = np.sqrt(X).mask(((rows * 7 + columns * 3) % 17 == 0) & (name != "complete.data"))
    X = X.assign(fifth=np.array(list("cadbe"))[fifth.astype(int)], y=y)
    X.to_csv(Path(folder, name), header=False, index=False, na_rep="?")
    return Path(folder, name)


if __name__ == "__main__":
    for table in ("wine.data", "diabetes.data", "complete.data"):
        write_table(table, sys.argv[1])
