"""`gpuml check`. All that touches the device runs in child processes, which may crash or hang."""

import argparse
import json
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from gpuml.cli import info, options
from gpuml.cli.terminal import note, say
from gpuml.runtime import cards
from gpuml.runtime.backend import describe, requested_device, resolve

Report = dict[str, Any]

_ROWS = 50_000
_SECONDS = 300.0
_MOST_AT_ONCE = 6  # Each process takes a CUDA context of some 300 MB.
_LINE_MARK = "gpuml-check: "  # Libraries print to the same stream.


def register(commands: Any) -> None:
    parser = commands.add_parser("check", help="test every family of models on the device")
    parser.add_argument("families", nargs="*", metavar="FAMILY", help="default: all")
    options.add_device(parser)
    add = parser.add_argument
    add("--json", action="store_true", help="print one JSON object at the end")
    add("--rows", type=int, default=_ROWS, metavar="N", help="of the timed problems (%(default)s)")
    add("--timeout", type=float, default=_SECONDS, metavar="S", help="for a family (%(default)s)")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from gpuml.models.known_answers.problems import FAMILIES, FEW_ROWS

    if unknown := [name for name in arguments.families if name not in FAMILIES]:
        raise ValueError(f"There is no family {unknown[0]!r}. Choose from {', '.join(FAMILIES)}.")
    if arguments.rows < FEW_ROWS or not 0 < arguments.timeout < 1e6:
        raise ValueError(f"--rows must be at least {FEW_ROWS}, and --timeout from 0 to 1e6.")
    show = (lambda _: None) if arguments.json else say
    report = _in_child(_SECONDS, "_survey", requested_device(arguments.device))
    report |= {"versions": info.versions(), "rows": arguments.rows}
    device = {"device": report.get("description", "none")} | report.get("gpu", {})
    for name, value in (device | report["versions"]).items():
        show(f"{name + ':':14}{value}")
    results = report["families"] = {}
    if not report["fault"]:
        columns = {report["device"]: "seconds", "cpu": "cpu_seconds"}
        show("")
        show(f"{'family':19}{'answers':9}" + "".join(f"{name:>11}" for name in columns))
        for family, result in _results(arguments, report, arguments.families or [*FAMILIES]):
            results[family] = result
            show(_line(family, result, [result[key] for key in columns.values()]))
            sys.stdout.flush()
    if faulty := [family for family, result in results.items() if result["fault"]]:
        report["fault"] = f"the check failed for {', '.join(faulty)}. Please report this output."
    if arguments.json:
        print(json.dumps(report, indent=1))
    if report["fault"]:
        raise ValueError(report["fault"])


def _results(
    arguments: argparse.Namespace, survey: Report, families: list[str]
) -> Iterator[tuple[str, Report]]:
    from gpuml.models import known_answers

    def trial(family: str) -> Report:
        return _in_child(arguments.timeout, "_trial", family, survey["device"], arguments.rows)

    n_at_once = min(resolve("cpu").n_threads // 2, len(families), _MOST_AT_ONCE)
    if n_at_once > 1:  # Compiling takes far longer than the timing, which needs a quiet machine.
        note("A first pass fills the kernel caches. The second is timed.")
        pool = ThreadPoolExecutor(n_at_once)
        try:
            started = {pool.submit(trial, family): family for family in families}
            for done in as_completed(started):
                note(f"first pass, {started[done]}: {done.result()['fault'] or 'right'}")
        finally:
            pool.shutdown(cancel_futures=True)
    for family in families:
        result = {"seconds": None, "cpu_seconds": None} | trial(family)
        was_cut_off, has_passed = result.pop("was_cut_off", False), result.pop("has_passed", False)
        if was_cut_off and not has_passed and "gpu" in survey:
            known_answers.store(family, survey["gpu"], result["fault"])
        yield family, result


def _line(family: str, result: Report, times: list[float | None]) -> str:
    shown = "".join(f"{1000 * value:8.1f} ms" if value else f"{'-':>11}" for value in times)
    verdict = "FAULT" if result["fault"] else "right"
    return f"{family:19}{verdict:9}{shown}  {result['fault'] or ''}".rstrip()


def _in_child(timeout: float, step: str, *arguments: Any) -> Report:
    """All that a step of this module yields in a new process, with a `fault` if it ends badly."""
    script = (
        f"import sys; sys.path[:] = {[*map(str, sys.path)]!r}; from gpuml.cli import check; "
        f"check._print_reports(check.{step}(*{arguments!r}))"
    )
    try:
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=timeout)
        output, status = done.stdout, done.returncode
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        ending, was_cut_off = f"the process died: {cause}" if status else None, True
    except subprocess.TimeoutExpired as expired:
        output, ending = expired.stdout or b"", f"no answer within {timeout:g} s"
        was_cut_off = timeout >= _SECONDS  # Less may be too short to compile.
    report: Report = {"fault": None}
    for line in output.decode(errors="replace").splitlines():
        if _LINE_MARK in line:
            report |= json.loads(line.partition(_LINE_MARK)[2])
    if ending and not report["fault"]:
        report |= {"fault": ending, "was_cut_off": was_cut_off}
    return report


def _print_reports(reports: Iterator[Report]) -> None:
    try:
        for report in reports:
            print(_LINE_MARK + json.dumps(report), flush=True)
    except Exception as error:
        print(_LINE_MARK + json.dumps({"fault": f"{type(error).__name__}: {error}"}), flush=True)


def _survey(device: str) -> Iterator[Report]:
    problem = None if device == "cpu" else cards.gpu_problem(int(device[5:] or 0))
    if problem and not (device == "auto" and problem == cards.NO_DRIVER):
        yield {"fault": f"the GPU cannot be used: {problem}"}
        return
    backend = resolve(device)
    yield {"device": backend.name, "description": describe(backend)}
    if backend.gpu_index is not None:
        yield {"gpu": cards.identity(backend.gpu_index)}


def _trial(family: str, device: str, n_rows: int) -> Iterator[Report]:
    """The known-answer test, and then a larger problem, whose answers must be the CPU's too."""
    from gpuml.models import known_answers

    def timed(where: str) -> tuple[float, Any]:
        known_answers.answers(family, where, "float32", n_rows)  # It may compile.
        started = time.perf_counter()
        found = known_answers.answers(family, where, "float32", n_rows)
        return time.perf_counter() - started, found

    if wrong := known_answers.examine(family, resolve(device)):
        yield {"fault": wrong}
        return
    yield {"has_passed": True}
    seconds, found = timed(device)
    yield {"seconds": seconds}
    cpu_seconds, expected = (seconds, found) if device == "cpu" else timed("cpu")
    wrong = known_answers.mismatch(family, found, expected)
    yield {"cpu_seconds": cpu_seconds, "fault": wrong and f"{wrong} on {n_rows:,} rows"}
