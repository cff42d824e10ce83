"""Weka's ARFF and the LIBSVM format, through SciPy's and scikit-learn's readers."""

import csv
import io
import re
from typing import Any

import numpy as np
import pandas as pd

from gpuml.data.encoding.columns import Columns
from gpuml.data.tables.options import ReadOptions
from gpuml.data.tables.table_file import FrameFile
from gpuml.runtime import limits
from gpuml.runtime.memory import require_host_memory

_NUMBER = r"[-+]?[\d.]+([eE][-+]?\d+)?"
_LIBSVM_ROW = re.compile(rf"\s*{_NUMBER}(,\d+)*(\s+(qid|\d+):{_NUMBER})*\s*")
_ARFF_DATA = re.compile(r"^\s*@data.*", re.IGNORECASE | re.MULTILINE)
_ARFF_ATTRIBUTE = re.compile(r"^\s*@attribute", re.IGNORECASE | re.MULTILINE)
_ARFF_CELL = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^,\s][^,\t]*)""")
_NO_TIME = re.compile(r":(?![0-5]\d(\s|\Z))")  # a colon other than that of 12:30


def is_arff(opening: list[str], suffixes: list[str]) -> bool:
    lines = (line.strip().lower() for line in opening if line.strip())
    first = next((line for line in lines if line[0] != "%"), "")
    return ".arff" in suffixes or first.startswith("@relation")


def is_libsvm(opening: list[str], suffixes: list[str]) -> bool:
    rows = [row for line in opening if (row := line.partition("#")[0].strip())]
    is_named = not {".svm", ".libsvm", ".svmlight"}.isdisjoint(suffixes)
    return all(map(_LIBSVM_ROW.fullmatch, rows)) and (is_named or any(map(_NO_TIME.search, rows)))


def read_arff(text: str, options: ReadOptions) -> FrameFile:
    from scipy.io import arff

    header, *data = _ARFF_DATA.split(text, maxsplit=1)
    rows = _quoted_rows("".join(data), len(_ARFF_ATTRIBUTE.findall(header)))
    try:
        frame = pd.DataFrame(arff.loadarff(io.StringIO(f"{header}\n@data\n{rows}"))[0])
    except (ValueError, OSError, IndexError, NotImplementedError, csv.Error) as error:
        raise ValueError(
            "it is ARFF that SciPy cannot read, which takes no strings or values beyond ASCII "
            f"({error}). Save it as CSV."
        ) from None
    for name in frame.select_dtypes(object):
        texts = frame[name].str.decode("ascii").replace("?", None).astype("category")
        is_whole = texts.cat.categories.str.fullmatch(r"0|-?[1-9]\d{0,17}").all()
        frame[name] = texts.cat.rename_categories(int) if is_whole else texts
    return _file_of(frame, options)


def _quoted_rows(text: str, width: int) -> str:
    """SciPy ignores surplus cells, and expects every row to be quoted as the first is."""
    writer = csv.writer(quoted := io.StringIO(), quoting=csv.QUOTE_ALL, lineterminator="\n")
    rows = (line for line in map(str.strip, text.split("\n")) if line and line[0] != "%")
    for number, row in enumerate(rows, 1):
        cells = ["".join(groups).strip() for groups in _ARFF_CELL.findall(row)]
        if len(cells) != width or row[0] == "{":
            raise ValueError(
                f"data row {number} does not have one cell for each of the {width} attributes. "
                "ARFF's sparse rows and weights cannot be read."
            )
        writer.writerow(cells)
    if not quoted.tell():
        raise ValueError("it is ARFF with no rows after @data.")
    return quoted.getvalue()


def read_libsvm(text: str, options: ReadOptions, columns: Columns | None) -> FrameFile:
    """The label comes first, and each feature is named by its index. For a model with `columns`,
    there are just its features, since a file does not state those that are always zero."""
    from sklearn.datasets import load_svmlight_file

    try:
        matrix, labels = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"it cannot be read in the LIBSVM format: {error}.") from None
    trained = columns.names if columns and columns.names else [""]
    first = int(trained[0]) if trained[0] in ("0", "1") else int(0 not in matrix.indices)
    count = columns.count if columns else matrix.shape[1] - first
    limits.refuse_above(limits.MAX_FILE_COLUMNS, count, "columns")
    require_host_memory(8 * len(labels) * count, "the file as a dense table")
    n_stored = matrix.nnz
    matrix.resize(len(labels), first + count)
    matrix = matrix[:, first:]
    frame = pd.DataFrame(
        matrix.toarray(), columns=map(str, range(first, first + count)), copy=False
    )
    is_by_position = columns is not None and trained[0] not in ("0", "1")
    if not is_by_position:
        is_whole = (labels % 1 == 0).all() and (np.abs(labels) < 2**53).all()
        frame.insert(0, "label", labels.astype(np.int64) if is_whole else labels)
    file = _file_of(frame, options)
    file.names, file.default_target = None if is_by_position else file.names, 0
    if matrix.nnz < n_stored:
        file.notes.append(f"Left out {n_stored - matrix.nnz} value(s) of features the model lacks.")
    return file


def _file_of(frame: Any, options: ReadOptions) -> FrameFile:
    return FrameFile(lambda: (rows for rows in (frame[:0], frame)), options, is_whole=True)
