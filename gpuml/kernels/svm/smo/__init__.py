"""The steps of a working-set solver (SMO, as in LIBSVM and ThunderSVM) for many SVM duals at once.

A problem minimises b'Kb / 2 - t'b. Its variables stand on two sides: the positive ones lie in
[0, cost] and the negative ones in [-cost, 0]. One equality constraint holds their sum fixed, or two
hold the sum of each side; a "part" is the variables of one constraint. The residuals t - Kb are the
negative gradient. A problem's KKT gap is the most by which the residual of a variable that can rise
exceeds that of one, in the same part, that can fall.

The bodies break ties differently, so they reach the same optimum by different paths.
"""

from typing import NamedTuple

from gpuml.runtime.backend import Array, Backend

N_BINS = 1024
TAU = 1e-12
"""The curvature assumed along a pair that has none."""


class Duals(NamedTuple):
    offsets: Array
    """int64: side s of problem p holds the variables from `offsets[2p + s]` to the next offset."""
    first_rows: Array
    """int64 for each side: its variables stand for consecutive training rows from this one."""
    costs: Array
    values: Array
    residuals: Array
    """float64 for each variable, as are `costs` and `values`."""
    is_chosen: Array
    """uint8 scratch for each variable, all zero between calls."""
    gaps: Array
    """float64 for each problem, infinite at first."""
    steps: Array
    """int64 for each problem: the pair updates made so far."""


class WorkingSets(NamedTuple):
    members: Array
    """int32 (problems, q): variables, counted from their problem's first."""
    rows: Array
    """int32 (problems, q): their training rows."""
    sizes: Array
    """int32 for each problem: how many are in use."""
    changes: Array
    """float64 (problems, q): how far each has just moved. Zero past the size."""


class Settings(NamedTuple):
    n_constraints: int
    tolerance: float
    max_steps: int


def set_size(backend: Backend, n_variables: int, n_problems: int) -> int:
    """The q that suits this device, a multiple of 32, when no problem has more variables."""
    best: int = backend.body(__name__).best_set_size(n_variables, n_problems)
    return min(best, -(-n_variables // 32) * 32)


def choose_sets(backend: Backend, duals: Duals, sets: WorkingSets, settings: Settings) -> None:
    """Measure each gap, which is NaN if a residual is not finite, and choose the next sets.

    A problem that is within the tolerance, out of steps or NaN gets an empty set, and one that
    fits is taken whole. Any other keeps the newest of its members that are off their bounds, in up
    to three quarters of the set, and fills the rest with the variables that violate most in each
    direction, as ranked in N_BINS bins.
    """
    backend.body(__name__).choose_sets(backend, duals, sets, settings)


def solve_sets(
    backend: Backend, duals: Duals, sets: WorkingSets, settings: Settings, first: int, blocks: Array
) -> None:
    """SMO, with the second-order choice of pairs, inside the sets of problems from `first` on.

    `blocks` holds their kernel matrices. It stops at a tenth of the gap, or at the tolerance if
    the set is the whole problem, or after 64 q steps. Writes values, changes and steps.
    """
    backend.body(__name__).solve_sets(backend, duals, sets, settings, first, blocks)


def update_gradient(
    backend: Backend, duals: Duals, changes: Array, slots: Array, pool: Array, longest: int
) -> None:
    """From the residuals of side s of problem p subtract, in float64, each `changes[p, i]` times
    the side's columns of `pool[slots[p, s, i]]`. Slots are int32; negative ones are passed over.
    No side has more than `longest` variables, and two sides with the same rows have the same slots.
    """
    backend.body(__name__).update_gradient(backend, duals, changes, slots, pool, longest)
