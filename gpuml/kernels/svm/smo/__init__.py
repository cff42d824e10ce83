"""The steps of a working-set solver for many SVM duals at once.

A problem minimises b'Kb / 2 - t'b. Its variables stand on two sides: those of the first lie in
[0, limit] and those of the second in [-limit, 0]. Their sum is held fixed, or with `n_parts` of 2
the sum of each side. A variable's score is t - Kb. A problem's gap is the most by which the
score of a variable that can rise exceeds that of one, in the same part, that can fall.

The bodies break ties differently, so they reach the same optimum by different paths.
"""

from typing import NamedTuple

from gpuml.runtime.backend import Array, Backend

N_BINS = 1024
FLATTEST = 1e-12
"""The curvature assumed along a pair that has none."""


class Duals(NamedTuple):
    bounds: Array
    """int64: side s of problem p holds the variables from `bounds[2p + s]` to the next bound."""
    first_rows: Array
    """int64 for each side: its variables stand for consecutive training rows from this one."""
    limits: Array
    values: Array
    scores: Array
    """float64 for each variable, as are `limits` and `values`."""
    taken: Array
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


class Rules(NamedTuple):
    n_parts: int
    tolerance: float
    most_steps: int


def set_size(backend: Backend, n_variables: int, n_problems: int) -> int:
    """The q that suits this device, a multiple of 32, when no problem has more variables."""
    best: int = backend.body(__name__).best_set_size(n_variables, n_problems)
    return min(best, -(-n_variables // 32) * 32)


def choose_sets(backend: Backend, duals: Duals, sets: WorkingSets, rules: Rules) -> None:
    """Measure each gap, which is NaN if a score is not finite, and choose the next sets.

    A problem that is within the tolerance, out of steps or NaN gets an empty set, and one that
    fits is taken whole. Any other keeps the newest of its members that are off their bounds, in up
    to three quarters of the set, and fills the rest with the variables that violate most in each
    direction, as ranked in N_BINS bins.
    """
    backend.body(__name__).choose_sets(backend, duals, sets, rules)


def solve_sets(
    backend: Backend, duals: Duals, sets: WorkingSets, rules: Rules, first: int, blocks: Array
) -> None:
    """SMO, with the second-order choice of pairs, inside the sets of problems from `first` on.

    `blocks` holds their kernel matrices. It stops at a tenth of the gap, or at the tolerance if
    the set is the whole problem, or after 64 q steps. Writes values, changes and steps.
    """
    backend.body(__name__).solve_sets(backend, duals, sets, rules, first, blocks)


def lower_scores(
    backend: Backend, duals: Duals, changes: Array, slots: Array, pool: Array, longest: int
) -> None:
    """From the scores of side s of problem p subtract, in float64, each `changes[p, i]` times the
    side's columns of `pool[slots[p, s, i]]`. Slots are int32, and negative ones are passed over.
    No side has more than `longest` variables, and two sides with the same rows have the same slots.
    """
    backend.body(__name__).lower_scores(backend, duals, changes, slots, pool, longest)
