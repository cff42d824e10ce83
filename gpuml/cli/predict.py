"""`gpuml predict`"""

import argparse
import re
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

import gpuml
from gpuml.cli import options
from gpuml.cli.terminal import note
from gpuml.files.atomic import replacing

# What a spreadsheet would evaluate. A bare sign or a number is left as it is.
_FORMULA = re.compile(r"(?![-+]*[\d.]*\Z)\s*[-+=@]")
# Earlier predictions, or a single column of anything else; not a table or a model.
_REPLACEABLE = rb"prediction\b|[^,;\t\0]*\Z"
_BYTES_PER_CELL = 128  # as text, as a number under each decimal mark, and encoded
_GUARDED = "Labels that a spreadsheet would run as formulas start with an apostrophe."


def register(commands: Any) -> None:
    parser = commands.add_parser("predict", help="apply a saved model to a CSV or Parquet file")
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL")
    add("data", type=Path, metavar="DATA")
    add("-o", "--output", type=Path, metavar="CSV", help="default: standard output")
    add("--proba", action="store_true", help="add each class's probability")
    options.add_device(parser)
    options.add_read_options(parser)
    parser.set_defaults(run=run)


@contextmanager
def _cleaning_up_if_terminated() -> Iterator[None]:
    """`kill` and `timeout` would leave a copy of the user's table in the temporary folder."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@_cleaning_up_if_terminated()
def run(arguments: argparse.Namespace) -> None:
    options.check_output(arguments.output, [arguments.model, arguments.data], _REPLACEABLE)
    # The rows wait in a file of their own, since a pipe cannot take them back after an error.
    with options.chosen_device(arguments), tempfile.TemporaryFile(prefix="gpuml-") as waiting:
        model = gpuml.load(arguments.model)
        if not hasattr(model, "predict_proba" if arguments.proba else "predict"):
            what = "probabilities for --proba" if arguments.proba else "predictions"
            raise ValueError(f"A {type(model).__name__} gives no {what}.")
        if arguments.device:
            model.set_params(device=None)
        notes = _write_predictions(model, arguments, waiting)
        waiting.seek(0)
        output = arguments.output
        with replacing(output) if output else nullcontext(sys.stdout.buffer) as stream:
            shutil.copyfileobj(waiting, stream)
    for text in notes:
        note(text)


def _write_predictions(model: Any, arguments: argparse.Namespace, stream: IO[bytes]) -> list[str]:
    """Read, predict and write a batch at a time. Returns the notes for the user."""
    from gpuml.cli.csv_lines import csv_lines
    from gpuml.data.row_numbers import counting_rows_from
    from gpuml.data.tables.reading import read_batches_for
    from gpuml.runtime.backend import resolve

    layout, classes = (getattr(model, name, None) for name in ("table_layout_", "classes_"))
    n_cells = resolve("cpu").memory_budget() // _BYTES_PER_CELL
    if arguments.proba and classes is not None:
        n_cells = n_cells * model.columns_.count // (model.columns_.count + len(classes))
    notes: list[str] = []
    settled, n_rows, any_guarded = options.read_options(arguments), 0, False
    batches = read_batches_for(
        arguments.data, model.columns_, layout, settled, classes, max(n_cells, 1), notes
    )
    with closing(batches):
        for samples in batches:
            with counting_rows_from(n_rows):
                results, is_guarded = _results(model, samples, arguments.proba)
            stream.write(csv_lines(results, with_header=n_rows == 0).encode())
            n_rows, any_guarded = n_rows + len(samples), any_guarded or is_guarded
    return notes + [_GUARDED] * any_guarded


def _results(model: Any, samples: Any, with_probabilities: bool) -> tuple[Any, bool]:
    import pandas as pd

    results = pd.DataFrame({"prediction": model.predict(samples)})
    classes = model.classes_.tolist() if hasattr(model, "classes_") else []
    if with_probabilities:
        shares = model.predict_proba(samples)
        names = [f"p({label})" for label in classes or range(shares.shape[1])]
        results = results.join(pd.DataFrame(shares, columns=names))
    guarded = {c: f"'{c}" for c in classes if isinstance(c, str) and _FORMULA.match(c)}
    if not guarded or not results["prediction"].isin(guarded).any():
        return results, False
    results["prediction"] = results["prediction"].replace(guarded)
    return results, True
