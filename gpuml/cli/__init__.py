"""The `gpuml` command."""

import argparse
import gc
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import gpuml
from gpuml.cli import check, compile, compress, decompress, demo, info, inpaint, predict, train
from gpuml.cli.terminal import note, printable

_COMMANDS = (train, predict, compress, decompress, inpaint, info, check, compile, demo)
_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"gpuml: error: {printable(message)} (see '{self.prog} --help')\n")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="gpuml", description=gpuml.__doc__)
    parser.add_argument("--version", action="version", version=f"gpuml {gpuml.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for command in _COMMANDS:
        command.register(commands)
    arguments = parser.parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("gpuml: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, OSError, MemoryError) as error:
        print(f"gpuml: error: {printable(_reason(error))}", file=sys.stderr)
        return 1
    return 0


def run() -> NoReturn:
    """The whole process. Searching the libraries' many objects for cycles, as they are imported
    and again at the end, would take a quarter of a short run."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # to remove temporary files
    status = main()
    gc.freeze()
    sys.exit(status)


def _reason(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return f"Out of memory. {error}" if isinstance(error, MemoryError) else str(error)


def _show_warning(message: Warning | str, *origin: Any, **more: Any) -> None:
    note(str(message))
