"""From annotations to types, and from struct classes to field offsets (C's rules)."""

import collections.abc
import functools
import types
import typing
from typing import Annotated, Any, NamedTuple

import numpy as np

from weftline.jit import types as t
from weftline.jit.errors import Refusal
from weftline.jit.vocabulary import INLINE, Atomic, Length, Pointer, Struct

_PLAIN: dict[object, t.Type] = {
    None: t.NONE,
    type(None): t.NONE,
    bool: t.PY_BOOL,
    int: t.PY_INT,
    float: t.PY_FLOAT,
    object: t.OPAQUE,
}


class Field(NamedTuple):
    type: t.Type
    offset: int


class Layout(NamedTuple):
    fields: dict[str, Field]
    size: int
    alignment: int


def type_of(annotation: Any) -> t.Type:
    """The compiled type that an evaluated annotation spells."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return _annotated(type_of(arguments[0]), arguments[-1])
    if origin in (typing.Union, types.UnionType):
        present = [type_of(option) for option in arguments if option is not type(None)]
        if len(present) == 1 and isinstance(present[0], t.Address):
            return present[0]
    elif origin is Pointer:
        return t.Pointer(type_of(arguments[0]))
    elif origin is Atomic:
        value = type_of(arguments[0])
        if isinstance(value, t.Address) or (isinstance(value, t.Scalar) and value.is_integer):
            return t.Cell(value)
    elif origin is collections.abc.Callable:
        return t.Signature(tuple(map(type_of, arguments[0])), type_of(arguments[1]))
    elif origin is tuple:
        return t.Tuple(tuple(map(type_of, arguments)))
    elif isinstance(annotation, type) and issubclass(annotation, Struct):
        return t.Reference(annotation)
    elif isinstance(annotation, np.dtype) or (
        isinstance(annotation, type) and annotation in np.sctypeDict.values()
    ):
        if scalar := t.Scalar.of(np.dtype(annotation)):
            return scalar
    elif isinstance(annotation, type | None) and annotation in _PLAIN:
        return _PLAIN[annotation]
    raise Refusal(f"{getattr(annotation, '__name__', annotation)} is not a compiled type")


def _annotated(base: t.Type, mark: object) -> t.Type:
    if isinstance(mark, t.Scalar):
        return mark
    if mark == INLINE and isinstance(base, t.Reference):
        return t.Embedded(base.struct)
    if isinstance(mark, Length) and isinstance(base, t.Pointer):
        return t.Run(base.target, mark.items)
    raise Refusal(f"{mark!r} cannot annotate {base}")


def signature_of(declaration: Any) -> t.Signature:
    """The C signature of a function whose parameters and result are all annotated."""
    code = declaration.__code__
    hints = typing.get_type_hints(declaration, include_extras=True)
    names = (*code.co_varnames[: code.co_argcount], "return")
    if missing := [name for name in names if name not in hints]:
        raise Refusal(f"{declaration.__name__} needs an annotation for '{missing[0]}'")
    *parameters, result = (type_of(hints[name]) for name in names)
    return t.Signature(tuple(parameters), result)


@functools.cache
def layout_of(struct: type[Struct]) -> Layout:
    fields: dict[str, Field] = {}
    end, alignment = 0, struct._alignment
    for name, annotation in typing.get_type_hints(struct, include_extras=True).items():
        field_type = type_of(annotation)
        size, field_alignment = measure(field_type)
        fields[name] = Field(field_type, _round_up(end, field_alignment))
        end = fields[name].offset + size
        alignment = max(alignment, field_alignment)
    return Layout(fields, _round_up(end, alignment), alignment)


def measure(type_: t.Type) -> tuple[int, int]:
    """Size and alignment in bytes."""
    match type_:
        case t.Scalar(size=size):
            return size, size
        case t.Address():
            return t.WORD, t.WORD
        case t.Cell(value):
            return measure(value)
        case t.Embedded(struct):
            return layout_of(struct)[1:]
        case t.Run(item, length):
            size, alignment = measure(item)
            return size * length, alignment
    raise Refusal(f"{type_} cannot be stored in memory")


def sizeof(annotation: object) -> int:
    """The bytes that a struct, or an item of any other type, takes. Works in Python too."""
    type_ = type_of(annotation)
    return measure(t.Embedded(type_.struct) if isinstance(type_, t.Reference) else type_)[0]


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
