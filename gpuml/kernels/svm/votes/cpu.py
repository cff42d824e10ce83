from gpuml.kernels._cpu.intrinsics import advance, pointer
from gpuml.kernels._cpu.jit import kernel, read_only
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks, spans

_SMALLEST_TASK, _MOST_QUERIES = 2**18, 512


def count_votes(
    backend: Backend, decisions: HostArray, wins: HostArray, margins: HostArray
) -> None:
    given, n_queries = read_only(decisions), wins.shape[1]
    if decisions.size <= _SMALLEST_TASK:
        _count_votes(given, 0, n_queries, wins, margins)
        return
    shares = spans(n_queries, backend.n_threads, _SMALLEST_TASK // len(decisions), 2**16)
    run_tasks(lambda span: _count_votes(given, *span, wins, margins), shares, backend.n_threads)


@kernel
def _count_votes(
    decisions: HostArray, first: int, stop: int, wins: HostArray, margins: HostArray
) -> None:
    n_classes, stride = wins.shape
    for start in range(first, stop, _MOST_QUERIES):
        values, count = advance(pointer(decisions), start), min(_MOST_QUERIES, stop - start)
        for one in range(n_classes - 1):
            for other in range(one + 1, n_classes):
                for owner, sign in ((one, 1.0), (other, -1.0)):
                    won = advance(pointer(wins), owner * stride + start)
                    margin = advance(pointer(margins), owner * stride + start)
                    for query in range(count):
                        won[query] += (values[query] > 0) == (sign > 0)
                        margin[query] += sign * values[query]
                values = advance(values, stride)
