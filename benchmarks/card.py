"""All that a real card should do, most valuable first, within a time limit and with no network."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
_MINUTES = 7.75
_WORKLOADS = {
    "forest": ["Forest fit, device", "Forest predict"],
    "neighbors": ["kNN"],
    "gaussian": ["Gaussian mixture", "k-means", "Normal Bayes"],
    "boosting": ["Boost"],
    "logistic": ["Logistic"],
    "linear": ["Ridge"],
    "pca": ["PCA"],
    "mlp": ["MLP"],
    "svm": ["SVM"],
    "depth": ["Depth forest"],
}
_SURVEY = (
    "from benchmarks.results import is_hardware; from gpuml.runtime.backend import *; "
    "backend = resolve('cuda'); print(is_hardware(backend), describe(backend))"
)


class Step(NamedTuple):
    name: str
    command: list[str] | None
    """None if its tool is absent."""
    ends_by: float
    """The share of the whole time by which it must end. What it leaves goes to the next."""
    most: float = 1.0
    """The share that it may take, so that one which hangs does not starve its neighbours."""


def steps(is_small):
    python, rows = [sys.executable, "-m"], ["--rows", "70"] * is_small
    timings = [*python, "benchmarks", "--device", "cuda", "--brief", *["--quick"] * is_small]
    tests = [*python, "pytest", "-q", "--device", "cuda", "-p", "no:cacheprovider"]
    tests += ["--disable-plugin-autoload"]  # Others' plugins warn, and warnings are errors here.
    tests += ["-p", "xdist", "-n", "auto", "--maxprocesses", "6"] if find_spec("xdist") else []
    tests += ["-k", "cuda and not test_compile", "tests/kernels" + "/linalg" * is_small]
    sanitizer = shutil.which("compute-sanitizer")
    yield Step("check", [*python, "gpuml", "check", "--device", "cuda", *rows], 0.35)
    for family, names in _WORKLOADS.items():
        only = [f"--only={name}" for name in names]
        yield Step(f"benchmark-{family}", timings + only, 0.75, most=0.12)
    yield Step("kernel-times", [*python, "benchmarks.kernels", *rows], 0.8)
    yield Step("kernel-tests", find_spec("pytest") and tests, 0.92)
    for tool, ends_by in (("memcheck", 0.97), ("racecheck", 1.0)):
        # CUDA's libraries probe with calls that may fail, and CuPy raises on those that matter.
        command = [sanitizer, "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        command += [*python, "benchmarks.kernels", "--rows", "70", "--no-pool"]
        yield Step(f"sanitizer-{tool}", sanitizer and command, ends_by)


def run(all_steps, seconds, folder, title):
    """Each step's outcome. Its output goes to a file as it comes, and so does the summary."""
    folder.mkdir(parents=True, exist_ok=True)
    started, outcomes = time.monotonic(), {}
    lines = [f"# {title}\n", "| Step | Outcome | Seconds |", "| --- | --- | --- |"]
    print("\n".join(lines), flush=True)
    for step in all_steps:
        begun = time.monotonic()
        allowed = min(started + step.ends_by * seconds - begun, step.most * seconds)
        outcomes[step.name] = _outcome(step, allowed, folder / f"{step.name}.txt")
        lines.append(f"| {step.name} | {outcomes[step.name]} | {time.monotonic() - begun:.0f} |")
        print(lines[-1], flush=True)
        (folder / "summary.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return outcomes


def _outcome(step, seconds, path):
    path.unlink(missing_ok=True)
    if not step.command:
        return "not installed"
    if seconds <= 0:
        return "no time left"
    with path.open("w") as log:
        process = subprocess.Popen(
            step.command,
            cwd=ROOT,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        return "failed" if process.wait(seconds) else "passed"
    except subprocess.TimeoutExpired:
        return "cut short"
    finally:
        with suppress(ProcessLookupError):  # Its children must not go on using the card.
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.card", description=__doc__)
    parser.add_argument("--minutes", type=float, default=_MINUTES, help="default: %(default)s")
    parser.add_argument("--only", default="", metavar="STEP", help="part of a step's name")
    parser.add_argument("--quick", action="store_true", help="small sizes; no results are kept")
    arguments, started = parser.parse_args(), time.monotonic()
    # In a child, so that this process holds no memory on the card.
    survey = subprocess.run(
        [sys.executable, "-c", _SURVEY], cwd=ROOT, capture_output=True, text=True, timeout=120
    )
    if survey.returncode:
        return survey.stderr.strip().rpartition("\n")[2] or "CUDA crashed as it started."
    is_hardware, card = survey.stdout.splitlines()[-1].split(" ", 1)
    is_small = arguments.quick or is_hardware != "True"
    folder = ROOT / ("build/card" if is_small else "benchmarks/results/card")
    chosen = [step for step in steps(is_small) if arguments.only in step.name]
    if not chosen:
        parser.error(f"no step has {arguments.only!r} in its name")
    if is_small or len(chosen) == 1:  # The shares are for a whole run on a real card.
        chosen = [step._replace(ends_by=1.0, most=1.0) for step in chosen]
    seconds = 60 * arguments.minutes - (time.monotonic() - started)
    outcomes = run(chosen, seconds, folder, f"{card}, {time.strftime('%Y-%m-%d')}")
    print(f"\nThe output of each step is in {folder.relative_to(ROOT)}.")
    return int(not set(outcomes.values()) <= {"passed", "not installed"})


if __name__ == "__main__":
    sys.exit(main())
