"""The sizes past which input is refused. docs/limits.md lists the same values."""

MAX_ROWS = 2**30
MAX_COLUMNS = 2**24
MAX_FILE_COLUMNS = 100_000
MAX_LINE_BYTES = 2**22
MAX_CLASSES = 65_535
MAX_CATEGORIES = 1_000_000
MAX_TARGET_MAGNITUDE = 1e100
MAX_MEASURED_MAGNITUDE = 1e100
MAX_COMPONENTS = 2**20
MAX_COVARIANCE_CELLS = 2**29
MAX_TREES = 1_000_000
MAX_SURROGATES = 255
MAX_NODES = 2**31 - 1
MAX_DEPTH_IMAGE_SIDE = 32_767
MAX_BODY_PARTS = 255
MAX_IMAGE_PIXELS = 2**27
MAX_SVM_CLASSES = 1024
MAX_DUAL_VARIABLES = 2**27
MAX_NETWORK_WEIGHTS = 2**30
MAX_HEADER_BYTES = 2**28
MAX_HEADER_NESTING = 32
MAX_OPENCV_BYTES = 2**31
MAX_OPENCV_ENTRIES = 2**24
MAX_GZIP_RATIO = 250
MAX_OPENCV_CATEGORY_GROUPS = 256
MAX_OPENCV_SPLIT_CELLS = 2**28


def refuse_above(limit: float, value: float, what: str) -> None:
    """Raise if `value` is past `limit`; `what` names the things counted."""
    if value > limit:
        raise ValueError(f"Too many {what}: {value:,}, and the limit is {limit:,}.")
