"""Fitting, predicting and searching on a Dask cluster."""

try:
    import distributed as _  # noqa: F401
except ImportError as error:
    raise ImportError(
        'gpuml.distributed needs Dask: pip install "dask[array,dataframe,distributed]"'
    ) from error

from gpuml.distributed.fitting import fit
from gpuml.distributed.neighbors import kneighbors
from gpuml.distributed.predicting import predict
from gpuml.distributed.shards import ShardWarning

__all__ = ["ShardWarning", "fit", "kneighbors", "predict"]
