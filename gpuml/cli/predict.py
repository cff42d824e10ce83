"""`gpuml predict`"""

import argparse
import csv
import re
import shutil
import sys
import tempfile
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

import gpuml
from gpuml.cli import options
from gpuml.cli.overwriting import guarding_files
from gpuml.cli.terminal import note
from gpuml.files.atomic import replacing

# Where a spreadsheet would start a formula. It may split at semicolons or tabs, and then does not
# see our quotes. A bare sign or a number is left as it is.
_FORMULA_START = re.compile(r'(?<![^;\t\r\n])(?=[\s"]*[-+=@])(?![-+]*[\d.]*\Z)')
_BYTES_PER_CELL = 128  # as text, as a number under each decimal mark, and encoded
_OTHER_FORMATS = ".xlsx", ".xlsm", ".xls", ".parquet", ".pq", ".gz", ".bz2", ".xz", ".zip"
_GUARDED = "An apostrophe stands before each part of a text that a spreadsheet would run."


def register(commands: Any) -> None:
    parser = commands.add_parser("predict", help="apply a saved model to a table")
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL")
    add("data", type=Path, metavar="DATA")
    add("-o", "--output", type=Path, metavar="CSV", help="default: standard output")
    add("--proba", action="store_true", help="add each class's probability")
    add("--explain", action="store_true", help="add what each column contributes (SHAP values)")
    options.add_column_list(parser, "--keep", "columns to copy to the output, such as an ID")
    options.add_force(parser)
    options.add_device(parser)
    options.add_read_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    if arguments.output and arguments.output.suffix.lower() in _OTHER_FORMATS:
        raise ValueError(f"Predictions are plain CSV, so {arguments.output} should end in .csv.")
    # The rows are spooled to a file, since a pipe cannot take them back after an error.
    with (
        guarding_files(arguments),
        options.chosen_device(arguments),
        tempfile.TemporaryFile(prefix="gpuml-") as spool,
    ):
        model = gpuml.load(arguments.model)
        if not hasattr(model, "predict_proba" if arguments.proba else "predict"):
            what = "probabilities for --proba" if arguments.proba else "predictions"
            learner = getattr(model, "estimator_", model)
            cure = " Train it with --set probability=True." * hasattr(learner, "probability")
            raise ValueError(f"This {type(learner).__name__} gives no {what}.{cure}")
        if arguments.device:
            model.set_params(device=None)
        notes = _write_predictions(model, arguments, spool)
        spool.seek(0)
        output = arguments.output
        with replacing(output) if output else nullcontext(sys.stdout.buffer) as stream:
            shutil.copyfileobj(spool, stream)
    note(*notes)


def _write_predictions(model: Any, arguments: argparse.Namespace, stream: IO[bytes]) -> list[str]:
    """Read, predict and write a batch at a time. Returns the notes for the user."""
    from gpuml.data.row_numbers import counting_rows_from
    from gpuml.data.tables.reading import read_batches_for
    from gpuml.runtime.backend import resolve

    layout, classes = (getattr(model, name, None) for name in ("table_layout_", "classes_"))
    n_cells = resolve("cpu").memory_budget() // _BYTES_PER_CELL
    if arguments.proba and classes is not None:
        n_cells = n_cells * model.columns_.count // (model.columns_.count + len(classes))
    if arguments.explain:  # Each cell gets a number for each output.
        n_cells //= 1 + (len(classes) if classes is not None and len(classes) > 2 else 1)
    notes: list[str] = []
    read_options, n_rows = options.read_options(arguments), 0
    labels = [] if classes is None or classes.dtype.kind in "biuf" else classes.tolist()
    guarded = {label: _guard(str(label)) for label in labels if _FORMULA_START.search(str(label))}
    is_guarded, table = bool(guarded), (arguments.data, model.columns_, layout, read_options)
    batches = read_batches_for(*table, classes, max(n_cells, 1), notes, arguments.keep)
    with closing(batches):
        for samples, kept in batches:
            with counting_rows_from(n_rows):
                results = _results(model, samples, arguments.proba)
                if arguments.explain:
                    results = results.join(_contributions(model, samples))
            if guarded:
                results["prediction"] = results["prediction"].replace(guarded)
            if kept is not None:
                results, has_formulas = _after(kept, results)
                is_guarded |= has_formulas
            write = partial(results.to_csv, index=False, header=n_rows == 0, lineterminator="\n")
            # Python's CSV writer does not always quote a lone carriage return.
            lines = write(quoting=csv.QUOTE_ALL) if "\r" in (lines := write()) else lines
            stream.write(lines.encode())
            n_rows += len(samples)
    return notes + [_GUARDED] * is_guarded


def _after(kept: Any, results: Any) -> tuple[Any, bool]:
    """The kept columns and then the results, and whether any text needed an apostrophe."""
    import pandas as pd

    if clashes := [name for name in kept.columns if name in results]:
        raise ValueError(f"--keep {clashes[0]!r} has the name of a column of results. Rename it.")
    columns, has_formulas = {}, False
    for name, column in kept.items():
        texts = column.cat.categories.astype(str).tolist()
        safe = np.array([*map(_guard, texts), ""], object)
        columns[_guard(name)] = safe[column.cat.codes]
        has_formulas |= _guard(name) != name or safe[:-1].tolist() != texts
    return pd.concat([pd.DataFrame(columns, dtype=object), results], axis=1), has_formulas


def _results(model: Any, samples: Any, with_probabilities: bool) -> Any:
    import pandas as pd

    results = pd.DataFrame(model.predict(samples)).add_prefix("prediction_")
    if results.shape[1] == 1:
        results.columns = ["prediction"]
    if not with_probabilities:
        return results
    shares = model.predict_proba(samples)
    labels = model.classes_.tolist() if hasattr(model, "classes_") else range(shares.shape[1])
    # Votes take few values, and formatting each only once is many times faster.
    codes, distinct = pd.factorize(shares.ravel())
    texts = np.array(distinct.astype(str), object)[codes].reshape(shares.shape)
    names = [_guard(f"p({label})") for label in labels]
    return pd.concat([results, pd.DataFrame(texts, columns=names, dtype=object)], axis=1)


def _contributions(model: Any, samples: Any) -> Any:
    """For each output its base value, and then each column's SHAP value."""
    import pandas as pd

    found = gpuml.explain(model, samples)
    bases = found.base_values.reshape(len(samples), 1, -1)
    numbers = np.concatenate([bases, np.atleast_3d(found.values)], axis=1).transpose(0, 2, 1)
    outputs = found.output_names or range(numbers.shape[1])
    if len(found.output_names or ()) == 2:  # The first class's only mirror the second's.
        numbers, outputs = numbers[:, 1:], outputs[1:]
    tags = [f"[{output}]" for output in outputs] if found.output_names or outputs[1:] else [""]
    names = [
        _guard(name)
        for tag in tags
        for name in (f"base{tag}", *(f"shap({column}){tag}" for column in found.feature_names))
    ]
    return pd.DataFrame(numbers.reshape(len(samples), -1), columns=names)


def _guard(text: str) -> str:
    return _FORMULA_START.sub("'", text)
