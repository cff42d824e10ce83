import argparse
import sys
import traceback

import gpuml
from benchmarks import page, results
from benchmarks.avx2 import restart_held_to_avx2
from benchmarks.harness import Context, Unavailable
from benchmarks.suites import all_benchmarks
from gpuml.runtime.backend import DeviceError, resolve

_QUICK_SCALE, _MOCK_SCALE = 0.02, 1e-4
_BRIEF_ROUNDS = 3


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Time gpuml and peers."
    )
    add = parser.add_argument
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--only", action="append", metavar="NAME", help="part of a workload's name; may repeat")
    add("--quick", action="store_true", help="small sizes; no results are kept")
    add("--brief", action="store_true", help="three rounds, and no CPU peers for GPU workloads")
    add("--main", action="store_true", help="only the workloads that count in the headline")
    add("--avx2", action="store_true", help="those, with every library held to AVX2")
    add("--page", action="store_true", help="only write the manual's page from the results")
    arguments = parser.parse_args()
    if arguments.avx2:
        if arguments.device != "cpu":
            parser.error("--avx2 is for the CPU")
        restart_held_to_avx2()
    benchmarks = all_benchmarks("cpu" if arguments.page else arguments.device)
    if arguments.page:
        return results.update(resolve("cpu"), {}, benchmarks)
    chosen = []
    for part in arguments.only or [""]:
        named = [
            benchmark
            for benchmark in benchmarks
            if benchmark.device == arguments.device
            and any(part.lower() in name.lower() for name in benchmark.goals)
        ]
        if not named:
            parser.error(f"no {arguments.device} workload has {part!r} in its name")
        chosen += [benchmark for benchmark in named if benchmark not in chosen]
    if arguments.main or arguments.avx2:
        main = {row["name"] for row in page.main_rows(results.read(arguments.device)["workloads"])}
        chosen = [benchmark for benchmark in chosen if main & benchmark.goals.keys()]
    try:
        context = Context(resolve(arguments.device), _QUICK_SCALE if arguments.quick else 1.0)
    except DeviceError as error:
        parser.error(str(error))
    if arguments.brief:
        context.is_brief, context.rounds = True, _BRIEF_ROUNDS
    if not results.is_hardware(context.backend):
        context.scale, context.peer_device = _MOCK_SCALE, "cpu"
        print("This card is a mock, so the times below mean nothing.")
    return _run(context, chosen, benchmarks, arguments.avx2)


def _run(context, chosen, benchmarks, is_avx2):
    measured, has_failed = {}, False
    for benchmark in chosen:
        print(f"Running {'; '.join(benchmark.goals)}", file=sys.stderr, flush=True)
        context.left_out = results.peers_far_behind(benchmark) if is_avx2 else set()
        try:
            with gpuml.use_device(context.backend.name):
                for name, result in benchmark.run(context):
                    measured[name] = results.row_for(name, benchmark.goals[name], result)
                    if context.scale == 1:  # A run that is cut short keeps what it has.
                        results.update(context.backend, measured, benchmarks, is_avx2)
        except Unavailable as reason:
            print(f"  skipped: {reason}", file=sys.stderr)
        except Exception:
            traceback.print_exc()
            has_failed = True
    print(page.table(measured.values()))
    print(f"\nAbsent peers: {', '.join(sorted(context.absent)) or 'none'}")
    # With no card, the run is there to try the peers' code.
    return int(has_failed or (context.peer_device == "cpu" and "(failed)" in str(context.absent)))


sys.exit(main())
