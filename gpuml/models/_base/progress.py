"""The progress bar of long calls."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock


@contextmanager
def progress_bar(
    total: int | None, unit: str, *, shown: bool, title: str | None = None
) -> Iterator[Callable[[int], None]]:
    """Yield a function that any thread may call with the number of steps just finished."""
    if not shown:
        yield lambda steps: None
        return
    from tqdm import tqdm

    lock, logger = Lock(), logging.getLogger("gpuml")
    with tqdm(desc=title, total=total, unit=unit, leave=None) as bar:

        def advance(steps: int) -> None:
            with lock:
                bar.update(steps)
                if bar.n == total:  # A bar below this one may keep it open for long.
                    bar.refresh()

        def clear_line(_: logging.LogRecord) -> bool:
            """A message, such as that on compiling, would otherwise follow the bar on its line."""
            bar.clear()
            return True

        logger.addFilter(clear_line)
        try:
            yield advance
        finally:
            logger.removeFilter(clear_line)
