"""Path-dependent SHAP values of trees (Lundberg et al., 2020), by Gauss-Legendre quadrature.

On the path to a leaf of value v, let z be the share of the cover that passes the tests on one
feature, and o be 1 if the row passes them all and otherwise 0. With f(t) = z (1 - t) + o t for each
feature, the Shapley weights are Beta integrals, and the leaf gives a feature

    v * integral from 0 to 1 of g(t) * (the product of every f(t)) dt,   where g = (o - z) / f.

The integrand is a polynomial of a lower degree than the path has features, so half as many
quadrature points give it exactly. Every factor lies between 0 and 1, so deep trees lose nothing.

One depth-first tour serves all leaves. It carries the product down, and the sum of v * product up.
An edge changes one feature's z and o, and credits that feature with the change in g times the sum
below the edge. A tree has a tour for each output, which leaves out the subtrees without a value
for it. So a forest of many classes costs little more than one of two.
"""

from gpuml.kernels.trees.shap.tours import Tours
from gpuml.runtime.backend import Array, Backend


def shap_values(backend: Backend, tours: Tours, X: Array) -> Array:
    """float64 (rows, features, outputs). With `tours.expected` they add up to the sum of the values
    in a row's leaves.

    X is as in `predict`, and a missing value follows no surrogates. A row's values do not depend on
    the other rows or on the threads. The bodies agree to 1e-12 of an output's `bounds`.
    """
    return backend.body(__name__).shap_values(backend, tours, X)
