"""One kind of error for every file that cannot be loaded."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def reported(name: str) -> Iterator[None]:
    """Damage can surface as any error of a parser or of NumPy. It leaves as a ValueError."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.filename:  # The file could not be opened.
            raise
        reason = error if isinstance(error, ValueError) else f"it is damaged ({error!r})"
        raise ValueError(f"{name} cannot be loaded: {str(reason).rstrip('.')}.") from error
