"""Fitting, predicting and searching on a Dask cluster. docs/distributed.md describes them."""

try:
    import distributed as _  # noqa: F401
except ImportError as error:
    raise ImportError(
        'gpuml.distributed needs Dask. In the gpuml checkout, run: pip install ".[dask]"'
    ) from error

from gpuml.distributed.fitting import fit
from gpuml.distributed.neighbors import kneighbors
from gpuml.distributed.predicting import predict
from gpuml.distributed.shares import ShardWarning

__all__ = ["ShardWarning", "fit", "kneighbors", "predict"]
