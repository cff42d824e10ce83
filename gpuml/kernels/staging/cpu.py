from collections.abc import Iterable, Iterator

from gpuml.backend import Array, Backend
from gpuml.kernels.staging import Tag


def staged(backend: Backend, items: Iterable[tuple[Tag, Array]]) -> Iterator[tuple[Tag, Array]]:
    return ((tag, backend.kernel_input(matrix)) for tag, matrix in items)
