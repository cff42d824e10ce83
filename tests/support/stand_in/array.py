"""A device array: it wraps a NumPy array, and refuses what CuPy's refuses."""

import operator
from types import SimpleNamespace

import numpy as np

from tests.support.stand_in.counters import counters

SCALARS = (bool, int, float, np.generic)


class PinnedMemory(bytearray):
    pass


class ndarray:
    __array_ufunc__ = None  # so that NumPy's operators defer to ours, which refuse host arrays
    __hash__ = None
    device = SimpleNamespace(id=0)

    def __init__(self, values, dtype=None, memptr=None):
        """With `memptr`, the first argument is a shape, as in CuPy."""
        self._values = np.asarray(values) if memptr is None else memptr._view(values, dtype)
        if self._values.dtype.kind not in "biuf" or not self._values.dtype.isnative:
            raise TypeError(f"Unsupported dtype {self._values.dtype}")

    shape = property(lambda self: self._values.shape)
    dtype = property(lambda self: self._values.dtype)
    ndim = property(lambda self: self._values.ndim)
    size = property(lambda self: self._values.size)
    nbytes = property(lambda self: self._values.nbytes)
    itemsize = property(lambda self: self._values.itemsize)
    strides = property(lambda self: self._values.strides)
    flags = property(lambda self: self._values.flags)
    data = property(lambda self: SimpleNamespace(ptr=self._values.ctypes.data))
    T = property(lambda self: ndarray(self._values.T))

    def __len__(self):
        return len(self._values)

    def __repr__(self):
        return f"device {self._values!r}"

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed; use .get()")

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **options):
        return self._values

    def get(self):
        counters.synchronisations += 1
        counters.bytes_to_host += self.nbytes
        return self._values.copy()

    def set(self, arr, stream):
        """An asynchronous copy, which reads `arr` as late as a card might."""
        memory = arr
        while isinstance(memory, np.ndarray):
            memory = memory.base
        assert isinstance(getattr(memory, "obj", memory), PinnedMemory), "the copy would block"
        assert (arr.shape, arr.dtype, arr.flags.c_contiguous) == (self.shape, self.dtype, True)
        counters.bytes_to_device += self.nbytes
        stream._copies.append([lambda: np.copyto(self._values, arr)])

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.item())

    def __float__(self):
        return float(self.item())

    def __getitem__(self, key):
        key, is_fancy = _index(key)
        counters.launches += is_fancy
        # The trailing Ellipsis keeps a single element a view, as it is in CuPy.
        has_ellipsis = any(part is Ellipsis for part in key)
        return ndarray(self._values[key if has_ellipsis else (*key, ...)])

    def __setitem__(self, key, value):
        counters.launches += 1
        self._values[_index(key)[0]] = operand(value)

    def reshape(self, *shape):
        return ndarray(self._values.reshape(*shape))

    def ravel(self):
        return ndarray(self._values.ravel())

    def transpose(self, *axes):
        return ndarray(self._values.transpose(*axes))

    def view(self, dtype):
        return ndarray(self._values.view(dtype))

    def astype(self, dtype, order="K", copy=True):
        return compute(self._values.astype, dtype, order=order, copy=copy)

    def copy(self, order="C"):
        return compute(self._values.copy, order)

    def take(self, indices):
        return compute(self._values.take, operand(indices))

    def repeat(self, repeats, axis=None):
        return compute(self._values.repeat, operator.index(repeats), axis)

    def nonzero(self):
        counters.synchronisations += 1
        return compute(self._values.nonzero)

    def fill(self, value):
        self[...] = value

    def sort(self, axis=-1):
        counters.launches += 1
        self._values.sort(axis)


def operand(value):
    """The host value behind a device array or a scalar. Lists and host arrays are refused."""
    if isinstance(value, ndarray):
        return value._values
    if isinstance(value, SCALARS):
        return value
    raise TypeError(f"Unsupported type {type(value)}")


def compute(function, *arguments, **options):
    """Run one array operation. A GPU raises no floating-point warnings."""
    counters.launches += 1
    with np.errstate(all="ignore"):
        result = function(*arguments, **options)
    return tuple(map(ndarray, result)) if isinstance(result, tuple) else ndarray(result)


def _index(key):
    parts, is_fancy = [], False
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, ndarray):
            is_fancy = True
            counters.synchronisations += part.dtype == bool
            part = part._values
        elif isinstance(part, list | np.ndarray):
            raise TypeError("Index with a device array, so that the transfer is visible")
        parts.append(part)
    return tuple(parts), is_fancy


def _add_operators():
    def forward(function):
        return lambda self, *other: compute(function, self._values, *map(operand, other))

    def reflected(function):
        return lambda self, other: compute(function, operand(other), self._values)

    def in_place(function):
        def update(self, other):
            compute(function, self._values, operand(other))
            return self

        return update

    def reduction(name):
        def reduce(self, axis=None, **options):
            if not options.keys() <= {"dtype", "keepdims"}:
                raise TypeError(f"{name} got an unsupported keyword: {options}")
            return compute(getattr(self._values, name), axis, **options)

        return reduce

    arithmetic = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
    for name in arithmetic.split():
        setattr(ndarray, f"__{name}__", forward(getattr(operator, f"__{name}__")))
        setattr(ndarray, f"__r{name}__", reflected(getattr(operator, f"__{name}__")))
        setattr(ndarray, f"__i{name}__", in_place(getattr(operator, f"__i{name}__")))
    for name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"):
        setattr(ndarray, f"__{name}__", forward(getattr(operator, name)))
    for name in ("sum", "mean", "min", "max", "argmin", "argmax", "any", "all", "cumsum"):
        setattr(ndarray, name, reduction(name))


_add_operators()
