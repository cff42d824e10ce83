"""Checked access to the keys of a node, and the tables that tie keys to settings."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from gpuml.files.opencv.kinds import Settings
from gpuml.files.opencv.storage.items import Items
from gpuml.runtime.backend import HostArray

INT_MIN, INT_MAX = -(2**31), 2**31 - 1
_COUNT, _EPS = 1, 2


class Fields:
    """A map of a file. Each accessor raises a ValueError that names the key."""

    def __init__(self, node: Any, place: str = "") -> None:
        if not isinstance(node, dict):
            raise ValueError(f"its {place.rstrip('.') or 'node'} is not a map of keys")
        self.node, self._place = node, place

    def __contains__(self, key: str) -> bool:
        return key in self.node

    def refuse(self, key: str, fault: str) -> NoReturn:
        raise ValueError(f"its {self._place}{key} {fault}")

    def raw(self, key: str) -> Any:
        if key not in self.node:
            raise ValueError(f"it lacks {self._place}{key}, so it is cut short or was not trained")
        return self.node[key]

    def child(self, key: str, *, is_optional: bool = False) -> "Fields":
        node = (self.node.get(key) or {}) if is_optional else self.raw(key)
        return Fields(node, f"{self._place}{key}.")

    def items(self, key: str, count: int | None = None) -> Items:
        items = self.raw(key)
        if not isinstance(items, list | Items) or not len(items):
            self.refuse(key, "is not a list with entries")
        if count is not None and len(items) != count:
            self.refuse(key, f"has {len(items):,} entries where {count:,} belong")
        return Items.of(items) if isinstance(items, list) else items

    def entries(self, key: str, count: int | None = None) -> list[tuple["Fields", str]]:
        """A list's items, each as a map and its key there. Not for `LISTS_OF_ITEMS`."""
        items = self.items(key, count).layouts
        named = Fields({f"{key}[{at}]": item for at, item in enumerate(items)}, self._place)
        return [(named, name) for name in named.node]

    def joined(self, key: str, sizes: HostArray, part: str = "data") -> "Fields":
        """For a list of lists, or of maps with a list under `part`: a map with all their numbers
        under `part`. The list must have an item for each of `sizes`."""
        items, own = self.items(key, len(sizes)), Fields({}, f"{self._place}{key}.")
        try:
            counts, own.node[part] = items.lists(
                lambda item: item[part] if isinstance(item, dict) else item
            )
        except KeyError:
            own.raw(part)
        except (TypeError, ValueError, OverflowError):
            self.refuse(key, "holds something else where numbers belong")
        for at in np.flatnonzero(counts != sizes)[:1].tolist():
            self.refuse(f"{key}[{at}]", f"has {counts[at]:,} numbers where {sizes[at]:,} belong")
        return own

    def real(self, key: str, default: float | None = None) -> float:
        value = self.raw(key) if default is None else self.node.get(key, default)
        if not (isinstance(value, int | float) and abs(value) < 1e308):
            return float(self.reals(key, 1)[0])
        return float(value)

    def integer(self, key: str, least: int = INT_MIN, most: int = INT_MAX) -> int:
        value = self.real(key)
        if value % 1 or not least <= value <= most:
            self.refuse(key, f"is {value:g}, not a whole number from {least:,} to {most:,}")
        return int(value)

    def word(self, key: str, options: Sequence[str]) -> int:
        """Its index among the options. OpenCV also reads that index itself."""
        value = self.raw(key)
        if not isinstance(value, str):
            return self.integer(key, 0, len(options) - 1)
        if value not in options:
            self.refuse(key, f"is {value[:40]!r}, not one of {', '.join(options)}")
        return options.index(value)

    def reals(self, key: str, count: int | None = None, dtype: Any = np.float64) -> HostArray:
        """A list, a matrix or a single number, as a flat array of finite numbers."""
        node = self.raw(key)
        if isinstance(node, dict):
            values = self.matrix(key, dtype=dtype).ravel()
        else:
            try:
                with np.errstate(over="ignore", invalid="ignore"):
                    values = np.asarray(node, dtype).ravel()
            except (TypeError, ValueError, OverflowError):
                self.refuse(key, f"holds {str(node)[:40]!r} where numbers belong")
            if not np.isfinite(values).all():
                self.refuse(key, "holds a number that is not finite")
        if count is not None and len(values) != count:
            self.refuse(key, f"has {len(values):,} numbers where {count:,} belong")
        return values

    def integers(
        self, key: str, count: int | None = None, least: int = INT_MIN, most: int = INT_MAX
    ) -> HostArray:
        values = self.reals(key, count)
        if ((values != np.rint(values)) | (values < least) | (values > most)).any():
            self.refuse(key, f"holds other than whole numbers from {least:,} to {most:,}")
        return values.astype(np.int32)

    def labels(self, key: str, count: int | None = None) -> HostArray:
        values = self.integers(key, count)
        if len(np.unique(values)) < max(len(values), 1):
            self.refuse(key, "does not list distinct classes")
        return values

    def matrix(self, key: str, dtype: Any = np.float64) -> HostArray:
        node = self.raw(key)
        if isinstance(node, np.ndarray) and node.ndim == 2:
            return self.reals(key, dtype=dtype).reshape(node.shape)
        own = self.child(key)
        if "sizes" in own:
            sizes = [1, *own.integers("sizes", least=0).tolist()]
            shape = math.prod(sizes[:-1][:3]), sizes[-1]
        else:
            shape = own.integer("rows", 0), own.integer("cols", 0)
        if isinstance(own.raw("data"), dict):
            own.refuse("data", "is not a list of numbers")
        stored = np.float32 if str(own.node.get("dt")) == "f" else dtype
        return own.reals("data", math.prod(shape), stored).astype(dtype, copy=False).reshape(shape)

    def trained_matrix(self, key: str, dtype: Any = np.float64) -> HostArray:
        """A matrix that training fills."""
        matrix = self.matrix(key, dtype)
        if matrix.size == 0:
            self.refuse(key, "are empty, so it was not trained")
        return matrix

    def stacked(self, key: str, count: int, size: int, dtype: Any = np.float64) -> HostArray:
        """A list of `count` lists or matrices, as (count, size)."""
        sizes = np.broadcast_to(size, count)
        return self.joined(key, sizes).reals("data", dtype=dtype).reshape(count, size)

    def criteria(self, unused_count: int = 0, unused_epsilon: float = 0.0) -> Settings:
        """TermCriteria, if this map has either of its halves."""
        count = self.integer("iterations") if "iterations" in self else 0
        epsilon = self.real("epsilon", 0.0)
        kind = _COUNT * (count > 0) + _EPS * (epsilon > 0)
        found = kind, count or unused_count, epsilon or unused_epsilon
        return {"TermCriteria": found} if kind else {}

    def settings(self, table: Mapping[str, "Setting"]) -> Settings:
        found: Settings = {}
        for key, (name, default, words) in table.items():
            if key in self:
                read = self.real if isinstance(default, float) else self.integer
                found[name] = self.word(key, words) if words else type(default)(read(key))
        return found


class Setting(NamedTuple):
    """A setting under one key of a file. It has its default's type, or is an index of `words`."""

    name: str
    default: bool | int | float
    words: Sequence[str] = ()


def setting_nodes(table: Mapping[str, Setting], settings: Settings) -> dict[str, Any]:
    nodes: dict[str, Any] = {}
    for key, (name, default, words) in table.items():
        value = settings.get(name, default)
        if words:
            nodes[key] = words[int(value)]
        elif isinstance(default, float):
            nodes[key] = float(value) if math.isfinite(value) else default
        else:
            nodes[key] = min(int(value), INT_MAX)
    return nodes


def criteria_nodes(settings: Settings, count: int, epsilon: float) -> dict[str, Any]:
    kind, given_count, given_epsilon = settings.get("TermCriteria", (_COUNT + _EPS, count, epsilon))
    nodes: dict[str, Any] = {}
    if int(kind) & _EPS and math.isfinite(given_epsilon):
        nodes["epsilon"] = float(given_epsilon)
    if int(kind) & _COUNT or not nodes:
        nodes["iterations"] = min(int(given_count), INT_MAX)
    return nodes


def chosen_columns(fields: Fields, n_all: int) -> Settings:
    """VarIdx and NAllVars, if the model uses only some columns of a row."""
    chosen = fields.integers("var_idx", None, 0, n_all - 1) if "var_idx" in fields else np.empty(0)
    if len(np.unique(chosen)) < len(chosen):
        fields.refuse("var_idx", "names a column twice")
    is_all = len(chosen) in (0, n_all) and (np.diff(chosen) > 0).all()
    return {} if is_all else {"VarIdx": chosen, "NAllVars": n_all}
