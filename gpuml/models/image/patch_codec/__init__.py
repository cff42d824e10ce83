"""Compression by a mixture of PCAs of small patches.

`encoder` rotates the colours to their principal axes and cuts each plane into tiles. In a tile,
`transform` chooses a quadtree of patches and a component of the `mixture` for each. The scores are
quantised and entropy-coded by `gpuml.kernels.image`, and `layout` says how that is stored.
`decoder` reverses the steps, and ends with the filter in `deblocking`.
"""
