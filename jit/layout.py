"""From annotations to types, and from struct classes to field offsets (C's rules)."""

import collections.abc
import inspect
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


class BadDeclaration(Refusal, TypeError):
    """A CompileError in compiled code, and a TypeError where Python asks for a layout."""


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
        if arguments and isinstance(arguments[0], list):
            return _signature(arguments[0], arguments[1])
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
    name = annotation if arguments else getattr(annotation, "__name__", annotation)
    raise BadDeclaration(f"{name} is not a compiled type")


def _annotated(base: t.Type, mark: object) -> t.Type:
    if isinstance(mark, t.Scalar):
        return mark
    if mark == INLINE and isinstance(base, t.Reference):
        return t.Embedded(base.struct)
    if isinstance(mark, Length) and isinstance(base, t.Pointer):
        if not isinstance(mark.items, int) or mark.items < 0:
            raise BadDeclaration(f"a Length is a whole number of items, got {mark.items!r}")
        return t.Run(base.target, mark.items)
    raise BadDeclaration(f"{mark!r} cannot annotate {base}")


def signature_of(declaration: Any) -> t.Signature:
    """The C signature of a function whose parameters and result are all annotated."""
    code, hints = declaration.__code__, _hints(declaration)
    if code.co_kwonlyargcount or code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        raise BadDeclaration(f"{declaration.__name__} can only have positional parameters")
    names = (*code.co_varnames[: code.co_argcount], "return")
    if missing := [name for name in names if name not in hints]:
        raise BadDeclaration(f"{declaration.__name__} needs an annotation for '{missing[0]}'")
    return _signature([hints[name] for name in names[:-1]], hints["return"])


def _signature(parameters: list[object], result: object) -> t.Signature:
    signature = t.Signature(tuple(map(type_of, parameters)), type_of(result))
    for type_ in (*signature.parameters, signature.result):
        if isinstance(type_, t.Embedded | t.Run | t.Cell):
            raise BadDeclaration(f"{type_} exists only in memory; pass a pointer to it")
    return signature


def _hints(declaration: Any) -> dict[str, Any]:
    # A struct may name itself, even one that is local to a function.
    is_struct = isinstance(declaration, type)
    names = {**vars(declaration), declaration.__name__: declaration} if is_struct else None
    try:
        return typing.get_type_hints(declaration, localns=names, include_extras=True)
    except Exception as error:
        reason = f"cannot evaluate the annotations of {declaration.__name__}: {error}"
        raise BadDeclaration(reason) from None


_layouts: dict[type, Layout] = {}


def layout_of(struct: type[Struct], enclosing: tuple[type, ...] = ()) -> Layout:
    if not (isinstance(struct, type) and issubclass(struct, Struct)):
        raise BadDeclaration(f"expected a Struct class, got {struct!r}")
    return _layouts.get(struct) or _layouts.setdefault(struct, _lay_out(struct, enclosing))


def _lay_out(struct: type[Struct], enclosing: tuple[type, ...]) -> Layout:
    if struct in enclosing:
        raise BadDeclaration(f"{struct.__name__} cannot contain itself; point to it instead")
    enclosing = (*enclosing, struct)
    bases = [base for base in struct.__bases__ if issubclass(base, Struct) and base is not Struct]
    if len(bases) > 1:
        raise BadDeclaration(f"{struct.__name__} can have only one base that is a struct")
    # A base comes first and whole, padding included, as if it were an inline field.
    inherited, end, alignment = layout_of(bases[0], enclosing) if bases else Layout({}, 0, 1)
    fields, alignment = dict(inherited), max(alignment, struct._alignment)
    for name, annotation in _hints(struct).items():
        if name not in fields:
            field_type = type_of(annotation)
            size, field_alignment = measure(field_type, enclosing)
            fields[name] = Field(field_type, _round_up(end, field_alignment))
            end = fields[name].offset + size
            alignment = max(alignment, field_alignment)
        elif type_of(annotation) != fields[name].type:
            raise BadDeclaration(f"{struct.__name__} changes the type of its base's '{name}'")
    return Layout(fields, _round_up(end, alignment), alignment)


def measure(type_: t.Type, enclosing: tuple[type, ...] = ()) -> tuple[int, int]:
    """Size and alignment in bytes."""
    match type_:
        case t.Scalar(size=size):
            return size, size
        case t.Address():
            return t.WORD, t.WORD
        case t.Cell(value):
            return measure(value)
        case t.Embedded(struct):
            return layout_of(struct, enclosing)[1:]
        case t.Run(item, length):
            size, alignment = measure(item, enclosing)
            return size * length, alignment
    raise BadDeclaration(f"{type_} cannot be stored in memory")


def sizeof(annotation: object) -> int:
    """The bytes that a struct, or an item of any other type, takes. Works in Python too."""
    type_ = type_of(annotation)
    return measure(t.Embedded(type_.struct) if isinstance(type_, t.Reference) else type_)[0]


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
