"""One rule for the fitted attributes of all estimators: what reaches a kernel has been checked,
and an edit is either seen or refused.

A fit works on a draft, which replaces the model's attributes in one step, and a query works on
those of the moment when it began. So threads may predict during a fit, and a failed fit changes
nothing.
"""

import dataclasses
from collections.abc import Callable
from functools import cache, wraps
from inspect import get_annotations
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuml.data.arguments import in_memory_samples
from gpuml.data.sparse import canonical, is_sparse
from gpuml.runtime.backend import to_host, where_it_lies

if TYPE_CHECKING:
    from gpuml.models._base.estimator import Estimator

CACHE, IS_DRAFT = "_cache", "_is_draft"
_CHECKED = "checked"
# No call reads these, so users may change them freely.
_REPORTS = ("labels_", "oob_", "explained_variance_", "feature_importances_", "n_iter_")


class _Checked(NamedTuple):
    """The mark of a checked model, with what tells whether it has been edited since."""

    arrays: list[tuple[Any, tuple[int, ...], bytes]]
    """The arrays that stay writable, with their shapes and contents."""
    containers: list[tuple[Any, list[Any], list[int]]]
    """Lists of arrays, and values of dicts, with their items, and those items' identities."""
    is_frozen: bool

    def holds(self) -> bool:
        for array, shape, content in self.arrays:
            if array.shape != shape or array.tobytes() != content:
                return False
        for container, _, identities in self.containers:
            if [*map(id, container)] != identities:
                return False
        return True


class Draft:
    """A context that gives a copy of the model to fit. Unless it raises, the model then takes the
    copy's attributes, in one step."""

    def __init__(self, model: "Estimator", *, continues: bool = False) -> None:
        if continues or getattr(model, "warm_start", False):
            verify(model, freeze=False)
        self._model = model
        self._draft = with_state(model, {**model.__dict__, CACHE: {}, IS_DRAFT: True})

    def __enter__(self) -> Any:
        return self._draft

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None:
            del self._draft.__dict__[IS_DRAFT]
            accept(self._draft)
            object.__setattr__(self._model, "__dict__", self._draft.__dict__)


def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
    """A public method of an estimator, run on a draft if it fits and otherwise on a snapshot."""
    continues = method.__name__ == "partial_fit"

    @wraps(method)
    def fit(self: "Estimator", /, *args: Any, **kwargs: Any) -> Any:
        args = _with_canonical_rows(args, kwargs)
        if IS_DRAFT in self.__dict__:
            return method(self, *args, **kwargs)
        with Draft(self, continues=continues) as draft:
            result = method(draft, *args, **kwargs)
        return self if result is draft else result

    @wraps(method)
    def query(self: "Estimator", /, *args: Any, **kwargs: Any) -> Any:
        snapshot = with_state(self, self.__dict__)
        verify(snapshot)
        rows = args[0] if args else kwargs.get("X", kwargs.get("depth"))
        if type(rows) is np.ndarray:
            result = method(snapshot, *args, **kwargs)
        else:  # Results return to the input's card, so work on them must happen there.
            args = _with_canonical_rows(args, kwargs)
            with where_it_lies(in_memory_samples(args[0] if args else kwargs.get("X", rows))):
                result = method(snapshot, *args, **kwargs)
        return self if result is snapshot else result

    return fit if "fit" in method.__name__.split("_") else query


def _with_canonical_rows(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """A sparse X is converted once for the whole call. It changes `kwargs` in place."""
    if "X" in kwargs:
        kwargs["X"] = canonical(kwargs["X"])
    return (canonical(args[0]), *args[1:]) if args and is_sparse(args[0]) else args


def verify(model: "Estimator", *, freeze: bool = True) -> None:
    """Check a fitted model if it may have changed, and with `freeze` refuse edits from now on."""
    state = model.__dict__
    checked: _Checked | None = state[CACHE].get(_CHECKED) if CACHE in state else None
    if checked is not None and checked.holds():
        if checked.is_frozen or not freeze:
            return
    elif IS_DRAFT in state or not model.__sklearn_is_fitted__():
        return
    else:
        _check(model)
        state[CACHE] = {}
    if freeze:
        _freeze(model, _read_only_itself, ())
    _mark(model, is_frozen=freeze)


def _declared(cls: type) -> frozenset[str]:
    bases = (base for base in cls.__mro__ if base.__module__.startswith("gpuml."))
    names = (name for base in bases for name in get_annotations(base))
    return frozenset(name for name in names if name.endswith("_") and not name.startswith("_"))


fitted_names: Callable[[type], frozenset[str]] = cache(_declared)
"""Those that gpuml's classes declare. Attributes that a user adds are left alone."""


def is_marked(model: "Estimator") -> bool:
    return _CHECKED in model.__dict__.get(CACHE, ())


def accept(model: "Estimator") -> None:
    """Protect and mark attributes that are known to be right, as after a fit."""
    protect(model)
    _mark(model, is_frozen=not model._editable_until_used)


def protect(model: "Estimator") -> None:
    """Make new attributes read-only. Views do it, since the arrays may be shared."""
    _freeze(model, _read_only_view, model._editable_until_used)


def assigned(name: str, value: Any, old: Any) -> Any:
    """A user's value for a fitted array, which may be a list or lie on a GPU, as NumPy."""
    if isinstance(old, list) and _holds_arrays(old) and isinstance(value, list | tuple):
        return [assigned(name, item, old[0]) for item in value]
    if value is None or not isinstance(old, np.ndarray):
        return value
    array = to_host(value)
    if old.dtype.kind == "f" and array.dtype.kind in "biu" and name != "classes_":
        return array.astype(old.dtype)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _check(model: "Estimator") -> None:
    """`check_loaded` may convert attributes, so it runs on a draft."""
    state = model.__dict__
    draft = with_state(model, {**state, CACHE: {}, IS_DRAFT: True})
    try:
        for value in _fitted(model).values():
            if dataclasses.is_dataclass(value):
                value.check()  # type: ignore[union-attr]
        draft.check_loaded()
    except MemoryError:
        raise
    except Exception as error:  # A wrong shape or type can surface as any error of NumPy's.
        reason = str(error).rstrip(".") if isinstance(error, ValueError) else repr(error)
        raise ValueError(
            f"The fitted attributes of this {type(model).__name__} have been changed and no "
            f"longer fit together: {reason}."
        ) from error
    # A writable array stays the same object, since the user may hold it for the next edit.
    kept = _writable(model)
    state.update({name: value for name, value in _fitted(draft).items() if name not in kept})


def _mark(model: "Estimator", *, is_frozen: bool) -> None:
    fitted = _fitted(model)
    arrays = [fitted[name] for name in _writable(model)]
    views = (
        v.values() if type(v) is dict else v for v in fitted.values() if type(v) in (list, dict)
    )
    model.__dict__.setdefault(CACHE, {})[_CHECKED] = _Checked(
        [(array, array.shape, array.tobytes()) for array in arrays],
        [(items, [*items], [*map(id, items)]) for items in views if _holds_arrays(items)],
        is_frozen,
    )


def _freeze(model: "Estimator", read_only: Callable[[Any], Any], spared: tuple[str, ...]) -> None:
    def frozen(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return read_only(value) if value.flags.writeable else value
        if type(value) is tuple:
            return tuple(map(frozen, value))
        if type(value) is list and _holds_arrays(value):
            value[:] = map(frozen, value)
        elif type(value) is dict:
            value.update({key: frozen(item) for key, item in value.items()})
        else:
            for name in getattr(value, "__dataclass_fields__", ()):
                vars(value)[name] = frozen(getattr(value, name))
        return value

    spared = (*spared, *_writable(model))
    for name, value in _fitted(model).items():
        if name not in spared and not name.startswith(_REPORTS):
            model.__dict__[name] = frozen(value)


def _read_only_view(array: Any) -> Any:
    view = array.view()
    view.flags.writeable = False
    return view


def _read_only_itself(array: Any) -> Any:
    """For an array that the user may hold. Its base, if it has one, could still be written."""
    array.flags.writeable = False
    return (
        array if array.base is None and array.flags.c_contiguous else _read_only_view(array.copy())
    )


def _writable(model: "Estimator") -> list[str]:
    names = dict.fromkeys(("intercept_", *model._edited_in_place))
    return [name for name in names if isinstance(model.__dict__.get(name), np.ndarray)]


def _fitted(model: "Estimator") -> dict[str, Any]:
    state = model.__dict__
    return {name: state[name] for name in fitted_names(model.__class__) if name in state}


def _holds_arrays(items: Any) -> bool:
    return isinstance(next(iter(items), None), np.ndarray)


def with_state(model: "Estimator", state: dict[str, Any]) -> "Estimator":
    twin = object.__new__(type(model))
    object.__setattr__(twin, "__dict__", state)
    return twin
