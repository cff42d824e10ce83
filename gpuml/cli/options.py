"""Options that several commands share."""

import argparse
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from gpuml.data.tables.options import ReadOptions
from gpuml.runtime.backend import resolve, use_device

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="auto (the default), cpu, cuda or cuda:N")


def chosen_device(arguments: argparse.Namespace) -> AbstractContextManager[Any]:
    """A scope for --device, so that the choice is not saved with the model."""
    if arguments.device is None:
        return nullcontext()
    resolve(arguments.device)
    return use_device(arguments.device)


def add_column_list(parser: argparse.ArgumentParser, option: str, purpose: str) -> None:
    parser.add_argument(option, action="append", default=[], metavar="NAME|INDEX,...", help=purpose)


def add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace any file but an input")


def add_read_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("to settle a file that is ambiguous")
    add = group.add_argument
    add("--sheet", metavar="NAME", help="of a workbook that has several")
    add("--separator", metavar="CHAR", help="one character, 'tab' or 'space'")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row is names")
    add("--skip-rows", type=int, metavar="N", help="lines above the table")
    add("--decimal", metavar="MARK", help="'.' or ','")
    add("--date-format", metavar="FORMAT", help="as for strptime, such as %%d/%%m/%%Y")
    add("--first-year", type=int, metavar="YEAR", help="the earliest that two digits may mean")
    add("--encoding", default=ReadOptions.encoding, help="default: UTF-8")
    add("--missing", action="append", default=[], metavar="TEXT", help="marks a missing value")


def read_options(arguments: argparse.Namespace) -> ReadOptions:
    return ReadOptions(
        separator=_SEPARATOR_NAMES.get(arguments.separator, arguments.separator),
        header=arguments.header,
        skip_rows=arguments.skip_rows,
        decimal=arguments.decimal,
        date_format=arguments.date_format,
        first_year=arguments.first_year,
        encoding=arguments.encoding,
        missing=tuple(arguments.missing),
        sheet=arguments.sheet,
        categorical=tuple(getattr(arguments, "categorical", ())),
        drop=tuple(getattr(arguments, "drop", ())),
        columns=tuple(getattr(arguments, "columns", ())),
    )
