"""The progress bar of long calls."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock


@contextmanager
def progress_bar(total: int | None, unit: str, *, shown: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that any thread may call with the number of steps just finished."""
    if not shown:
        yield lambda steps: None
        return
    from tqdm import tqdm

    lock = Lock()
    with tqdm(total=total, unit=unit) as bar:

        def advance(steps: int) -> None:
            with lock:
                bar.update(steps)

        yield advance
