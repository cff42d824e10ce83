"""`gpuml train`"""

import argparse
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuml.cli import options, plots, report, saving, selection
from gpuml.cli.models import MODELS, build_model, drop_row_outputs, settings_by_model
from gpuml.cli.overwriting import guarding_files
from gpuml.cli.terminal import note, say
from gpuml.data.tasks import TASKS
from gpuml.files.atomic import replacing

if TYPE_CHECKING:
    from gpuml.data.train_data import TrainData

_FEW_ROWS = 40  # In fewer, ordinary categories may occur only once.


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "train", help="fit a model to a table: CSV, Excel, Parquet, ARFF or LIBSVM"
    )
    add = parser.add_argument
    add("data", type=Path, metavar="DATA")
    add("--target", default=-1, metavar="NAME|INDEX", help="counted from 0; default: the last")
    add("--model", default="forest", choices=[*MODELS, "best"], help="best compares them all")
    options.add_column_list(parser, "--drop", "columns to leave out")
    options.add_column_list(parser, "--columns", "the only columns to learn from")
    add("--task", choices=TASKS, help="default: judged by the target's values")
    held_out = parser.add_mutually_exclusive_group()
    held_out.add_argument("--test", type=Path, metavar="FILE", help="a second table to test on")
    held_out.add_argument("--test-fraction", type=float, metavar="F", help="share held out")
    add("--cv", type=int, metavar="K", help="cross-validate on K folds of the training rows")
    add("--set", action="append", default=[], metavar="PARAM=VALUE", help="a model parameter")
    add("--seed", type=int, default=0, help="for the split and the model; default: 0")
    options.add_column_list(parser, "--categorical", "columns of codes")
    add("--label-map", action="append", default=[], metavar="OLD=NEW", help="rename a label")
    options.add_force(parser)
    options.add_device(parser)
    add("-o", "--output", type=Path, metavar="MODEL", help="where to save it; .onnx for ONNX")
    add("--plot", type=Path, metavar="PNG", help="draw the importances and the errors")
    add("--json", action="store_true", help="print only JSON on standard output")
    options.add_read_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    if arguments.seed < 0:
        raise ValueError(f"--seed must not be negative, but it is {arguments.seed}.")
    if arguments.plot:
        plots.require_matplotlib()
    with guarding_files(arguments), options.chosen_device(arguments):
        train, test, notes = _read_data(arguments)
        task, name, compared, folded = train.task or TASKS[0], arguments.model, None, None
        settings = {name: arguments.set}

        def build(name: str) -> Any:
            model = build_model(name, task, settings[name], arguments.seed)
            saving.prepare(model, train, settings[name], arguments.output)
            return model

        if name == "best":
            settings = settings_by_model(task, arguments.set)
            n_folds = selection.DEFAULT_FOLDS if arguments.cv is None else arguments.cv
            compared = selection.compare(list(settings), build, train, n_folds, arguments.seed)
            name, folded, notes = compared.ranking[0].name, compared.folded, notes + compared.notes
        model = build(name)
        if arguments.cv is not None and folded is None:
            folded = selection.cross_validate(model, train, arguments.cv, arguments.seed)
        outcome = report.fit_and_measure(model, train, test, folded)
        if compared:
            outcome.comparison = [candidate._asdict() for candidate in compared.ranking]
            outcome.comparison_baseline = compared.baseline
        drop_row_outputs(model, arguments.set)
        with ExitStack() as stack:  # The picture takes its place only once the model is saved.
            if arguments.plot:
                pairs = report.truth_and_prediction(model, test or train)
                rows = "test rows" if test else "training rows"
                picture = plots.training_picture(outcome, *pairs, rows)
                stack.enter_context(replacing(arguments.plot)).write(picture)
            if arguments.output:
                saving.save_or_keep(model, arguments.output)
    note(*notes, *outcome.cautions())
    if arguments.json:
        print(outcome.as_json())
        return
    outcome.show()
    if arguments.output:
        say()
        say(f"Saved the model to {arguments.output}")


def _mask_identifiers(train: "TrainData", labels: Sequence[Any]) -> list[str]:
    """A model stores its categories, so names and the like would put every row into its file,
    though they predict nothing. In a column of such, values that occur once become missing."""
    notes = []
    for label, column in train.X.select_dtypes("category").items():
        counts = column.value_counts(sort=False)
        unique = counts.index[counts == 1]
        if 2 * len(unique) > max(counts.sum(), _FEW_ROWS) and label in labels:
            train.X[label] = column.cat.remove_categories(unique)
            notes.append(
                f"Column {label!r} looks like an identifier, so values that occur once count as "
                "missing and are not saved. Give --categorical to keep them."
            )
    return notes


def _read_data(arguments: argparse.Namespace) -> tuple["TrainData", "TrainData | None", list[str]]:
    from gpuml.cli.labels import align_test_labels, rename_labels
    from gpuml.data.encoding.columns import Columns
    from gpuml.data.tables.reading import read_table_for, read_training_table
    from gpuml.data.train_data import TrainData

    read_options = options.read_options(arguments)
    table = read_training_table(arguments.data, arguments.target, arguments.task, read_options)
    train, test = TrainData.from_table(table, arguments.task), None
    notes = train.notes + _mask_identifiers(train, table.inferred)
    if arguments.test:
        table = read_table_for(
            arguments.test, Columns.of(train.X), table.layout, read_options, train.task
        )
        test = TrainData.from_table(table, train.task)
        notes += [f"{arguments.test}: {text}" for text in test.notes]
    if arguments.label_map:
        if train.task != "classification":
            raise ValueError("--label-map needs classes. Give --task classification.")
        rename_labels(arguments.label_map, [train, test] if test else [train])
    if arguments.test_fraction is not None:
        train, test = train.split(arguments.test_fraction, seed=arguments.seed)
    if test and train.task == "classification":
        notes += align_test_labels(train, test, from_file=bool(arguments.test))
    if arguments.task is None and table.target.dtype.kind in "iuf":
        other = TASKS[train.task == TASKS[0]]
        if not (table.target.dropna() % 1).any() and table.target.nunique() > 2:
            notes.append(f"The target holds whole numbers. For {other}, give --task {other}.")
    return train, test, notes
