"""The machines of a fit in which each runs the same code on its own share of the rows."""

from typing import Any

import numpy as np

from gpuml.runtime.backend import Array, HostArray, namespace_of, to_host


class Machines:
    """As it stands, one alone. Shares lie in the order of `rank`, and every machine must make the
    same calls in the same order."""

    rank, count = 0, 1

    def gather(self, value: Any) -> list[Any]:
        """Each machine's value."""
        return [value]

    def all_reduce(self, values: HostArray, operation: str) -> HostArray:
        """The "sum" or the "max" of the machines' arrays."""
        return values

    def place(self, n_rows: Any) -> tuple[Any, Any]:
        """How many rows the earlier machines have, and all together. Counts may be arrays."""
        counts = self.gather(n_rows)
        return sum(counts[: self.rank], 0 * n_rows), sum(counts)

    def sums_by_group(self, groups: Array, integers: Array, n_groups: int) -> HostArray:
        """Of int64, and so the same in any order and on any device."""
        xp = namespace_of(integers)
        sums = xp.zeros(n_groups, np.uint64)  # CuPy adds no signed ones in place.
        xp.add.at(sums, groups, integers.view(np.uint64))
        return self.all_reduce(to_host(sums).view(np.int64), "sum")


ONE_MACHINE = Machines()
