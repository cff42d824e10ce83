import argparse
import sys

import gpuml
from benchmarks import page, results
from benchmarks.harness import Context, Unavailable
from benchmarks.suites import all_benchmarks
from gpuml.runtime.backend import DeviceError, resolve

_QUICK_SCALE = 0.02


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Time gpuml and peers."
    )
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--only", default="", metavar="NAME", help="part of a workload's name")
    parser.add_argument("--quick", action="store_true", help="small sizes; no results are kept")
    arguments = parser.parse_args()
    benchmarks = all_benchmarks()
    chosen = [
        benchmark
        for benchmark in benchmarks
        if benchmark.device == arguments.device
        and any(arguments.only.lower() in name.lower() for name in benchmark.goals)
    ]
    if not chosen:
        parser.error(f"no {arguments.device} workload has {arguments.only!r} in its name")
    try:
        context = Context(resolve(arguments.device), _QUICK_SCALE if arguments.quick else 1.0)
    except DeviceError as error:
        parser.error(str(error))

    measured = {}
    for benchmark in chosen:
        print(f"Running {'; '.join(benchmark.goals)}", file=sys.stderr, flush=True)
        try:
            with gpuml.use_device(arguments.device):
                for name, result in benchmark.run(context):
                    measured[name] = results.row_for(name, benchmark.goals[name], result)
        except Unavailable as reason:
            print(f"  skipped: {reason}", file=sys.stderr)
        if not arguments.quick:  # After each one, so that a run cut short keeps what it has.
            results.update(arguments.device, context.backend, measured, benchmarks)
    print(page.table(measured.values()))
    print(f"\nAbsent peers: {', '.join(sorted(context.absent)) or 'none'}")


main()
