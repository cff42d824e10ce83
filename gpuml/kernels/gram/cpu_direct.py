"""An SVM's decision values for one query. The vectors fill the panels, as in training."""

import numpy as np

from gpuml.backend import Backend, HostArray
from gpuml.kernels.gram import KernelFunction, pair_places
from gpuml.kernels.gram.cpu import _PANEL, Gram, _values
from gpuml.kernels.intrinsics import advance, pointer
from gpuml.kernels.jit import kernel, read_only
from gpuml.kernels.lanes import aligned_zeros, fma, lane_count, load, spread, total


class PairDecisions:
    """The arguments are those of `expand`."""

    def __init__(
        self,
        backend: Backend,
        function: KernelFunction,
        vectors: HostArray,
        groups: HostArray,
        coefficients: HostArray,
    ) -> None:
        gram = Gram(backend, function, vectors, groups)
        terms = aligned_zeros((len(gram._panels), len(coefficients), _PANEL), vectors.dtype)
        for panel, start, width in zip(terms, gram._starts, gram._widths, strict=True):
            panel[:, :width] = coefficients[:, start : start + width]
        places = pair_places(len(groups) - 1)[gram._panel_groups]
        self._model = function, gram._panels, places, gram._widths, terms

    def expand(self, query: HostArray, out: HostArray) -> None:
        _expand_one(*self._model, read_only(query), np.empty(_PANEL, query.dtype), out)


@kernel
def _expand_one(
    function: KernelFunction,
    panels: HostArray,
    places: HostArray,
    widths: HostArray,
    terms: HostArray,
    query: HostArray,
    scratch: HostArray,
    out: HostArray,
) -> None:
    depth, n_sums, values = panels.shape[1], terms.shape[1], pointer(scratch)
    for index in range(len(panels)):
        panel = advance(pointer(panels), index * depth * _PANEL)
        _values(function, pointer(query), 1, depth, panel, widths[index], values, _PANEL)
        for line in range(n_sums):
            own, sums = advance(pointer(terms), (index * n_sums + line) * _PANEL), spread(values, 0)
            for at in range(0, widths[index], lane_count(values)):
                sums = fma(load(own, at), load(values, at), sums)
            pointer(out)[places[index, line]] += total(sums)
