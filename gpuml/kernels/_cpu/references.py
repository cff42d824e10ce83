"""Named tuples that kernels pass to their helpers by reference.

Numba passes a tuple field by field, and spells out its whole type at each use. For one with dozens
of fields, that is most of the code that it and LLVM have to work through.
"""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model

from gpuml.kernels._cpu.intrinsics import emit_pointer, pointer_type

_WORD = ir.IntType(64)
_FITS_A_WORD = types.Integer, types.Float, types.Boolean, types.CPointer
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


class _Reference(types.Type):
    """Points to a word for each field. The words of a nested tuple lie in line."""

    def __init__(self, fields: Any) -> None:
        self.members: dict[str, tuple[Any, int]] = {}
        self.n_words = 0
        for name, kind in zip(fields.fields, fields, strict=True):
            is_nested = isinstance(kind, types.BaseNamedTuple)
            member = _Reference(kind) if is_nested else pointer_type(types.unliteral(kind))
            if not (is_nested or isinstance(member, _FITS_A_WORD)):
                raise TypeError(f"{name}, of type {kind}, does not fit a word")
            self.members[name] = member, self.n_words
            self.n_words += member.n_words if is_nested else 1
        layout = hashlib.sha256(repr(self.members).encode()).hexdigest()[:16]
        super().__init__(f"{fields.instance_class.__name__}_{layout}")


class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Reference) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())

    def from_argument(self, builder: Any, value: Any) -> Any:
        """This lets LLVM move a load out of a loop even if only some turns make it."""
        value.attributes.dereferenceable, value.attributes.align = 8 * self.fe_type.n_words, 8
        return value


class _Fields(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:
        return reference.members[name][0] if name in reference.members else None


def _emit_field(context: Any, builder: Any, reference: _Reference, words: Any, name: str) -> Any:
    kind, place = reference.members[name]
    address = builder.gep(words, [_WORD(place)], inbounds=True)
    if isinstance(kind, _Reference):
        return address
    field = builder.load(builder.bitcast(address, context.get_data_type(kind).as_pointer()))
    field.set_metadata("invariant.load", builder.module.add_metadata([]))
    return context.data_model_manager[kind].from_data(builder, field)


register_model(_Reference)(_Model)
infer_getattr(_Fields)
lower_getattr_generic(_Reference)(_emit_field)


def _words(context: Any, builder: Any, fields: Any, value: Any) -> Iterator[Any]:
    for kind, member in zip(fields, cgutils.unpack_tuple(builder, value), strict=True):
        if isinstance(kind, types.BaseNamedTuple):
            yield from _words(context, builder, kind, member)
        else:
            word = emit_pointer(context, builder, kind, member)
            yield context.get_value_as_data(builder, pointer_type(types.unliteral(kind)), word)


@_intrinsic
def by_reference(_: Any, fields: Any) -> Any:
    """As `pointers`, for a tuple that is read only by name. LLVM is told that its fields never
    change, so call this at the top of a kernel and not in a loop."""
    result = _Reference(fields)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = cgutils.alloca_once(builder, _WORD, size=result.n_words)
        for place, word in enumerate(_words(context, builder, fields, values[0])):
            address = builder.gep(words, [_WORD(place)])
            builder.store(word, builder.bitcast(address, word.type.as_pointer()))
        # Only this empty assembly keeps the invariant loads after these stores.
        barrier = ir.FunctionType(words.type, [words.type])
        return builder.asm(barrier, "", "=r,0,~{memory}", [words], side_effect=True)

    return result(fields), emit
