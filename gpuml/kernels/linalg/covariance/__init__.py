"""The sums of rows and of their outer products, about an origin."""

from gpuml.runtime.backend import Array, Backend


def scatter(
    backend: Backend, rows: Array, origin: Array, beside: Array | None = None
) -> tuple[Array, Array]:
    """With C = rows - origin: `C.T @ C` and `C.sum(axis=0)`, both float64.

    `rows` is float32 or float64 (rows, columns), and must be C-contiguous on a GPU. `origin`
    (columns,) is of the same type or a wider one, in which the products are taken. Partial sums
    are added in float64 in a fixed order. NaN or infinity in a column reaches that column's sum.
    The bodies agree to the rounding of the origin's type. The CPU's is fastest, and exact, where
    rows and origin are integers near one another. It is as fast for small integers times one step,
    and where most cells are zero.

    `beside` holds further columns of C, as (rows, any) in the origin's type.
    """
    products, sums = backend.body(__name__).scatter(backend, rows, origin, beside)
    return products, sums
