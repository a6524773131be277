"""The typing of the low-level vocabulary: memory, atomics, vectors and C functions."""

import ctypes
import functools
import typing
from collections.abc import Sequence

from weftline.jit import layout, vocabulary
from weftline.jit import types as t
from weftline.jit.errors import Refusal
from weftline.jit.infer import conversions as c
from weftline.jit.infer.builtins import Rule, loop_only, rounded
from weftline.jit.infer.mathematics import float_operation
from weftline.jit.infer.program import Site
from weftline.jit.infer.promotion import join_lanes
from weftline.jit.tree import Apply, Const, Expr, Index, integer

_ORDERINGS = typing.get_args(vocabulary.Ordering)
_MAX_LANES = 256
_BYTE = t.Scalar("u", 1)

TAKE_A_TYPE = (typing.cast, layout.sizeof, vocabulary.stack_array)


def call_pointer(callee: Expr, arguments: Sequence[Expr]) -> Expr:
    signature = callee.type
    assert isinstance(signature, t.Signature)
    if len(arguments) != len(signature.parameters):
        raise Refusal(f"expected {len(signature.parameters)} arguments, got {len(arguments)}")
    passed = map(c.coerce, arguments, signature.parameters)
    return Apply(signature.result, "call_pointer", (callee, *passed))


def extern_pointer(extern: vocabulary.Extern[..., object]) -> Expr:
    name = extern.declaration.__name__
    if not hasattr(ctypes.pythonapi, name):
        raise Refusal(f"no C function named {name} is loaded in this process")
    return Apply(_extern_signature(extern), "extern", (), name)


@functools.cache
def _extern_signature(extern: vocabulary.Extern[..., object]) -> t.Signature:
    return layout.signature_of(extern.declaration)


def _type_argument(value: Expr) -> t.Type:
    return layout.type_of(c.static(value, "a type"))


def _count(value: Expr, wanted: str, most: int) -> int:
    count: int = c.static(c.as_index(value), wanted)
    if not 1 <= count <= most:
        raise Refusal(f"{wanted} must be from 1 to {most}, got {count}")
    return count


def _cast(site: Site, target: Expr, value: Expr, /) -> Expr:
    """`typing.cast` converts between pointers, and between a pointer and its address."""
    type_ = _type_argument(target)
    if isinstance(type_, t.Address) and isinstance(value.type, t.Address):
        return Apply(type_, "retype", (value,))
    if isinstance(type_, t.Address) and isinstance(value.type, t.Scalar):
        return Apply(type_, "from_address", (c.convert(c.as_index(value), t.INT64),))
    if isinstance(value.type, t.Address) and isinstance(type_, t.Scalar) and type_.is_integer:
        return c.convert(Apply(t.INT64, "to_address", (value,)), type_)
    return c.convert(value, type_)


def _sizeof(site: Site, annotation: Expr, /) -> Expr:
    return integer(layout.sizeof(c.static(annotation, "a type")))


def _stack(site: Site, struct: Expr, /) -> Expr:
    type_ = _type_argument(struct)
    if not isinstance(type_, t.Reference):
        raise Refusal(f"stack() takes a struct, got {type_}; use stack_array()")
    return Apply(type_, "stack", (), (*layout.measure(t.Embedded(type_.struct)), True))


def _stack_array(site: Site, item: Expr, length: Expr, /) -> Expr:
    run = t.Run(_type_argument(item), _count(length, "the length", 2**16))
    return Apply(t.Pointer(run.item), "stack", (), (*layout.measure(run), False))


def _text(site: Site, literal: Expr, /) -> Expr:
    string = c.static(literal, "the text")
    if not isinstance(string, str):
        raise Refusal(f"expected a string, got {c.describe(literal)}")
    return Apply(t.Pointer(_BYTE), "text", (), string)


def _pointer_to(site: Site, array: Expr, /) -> Expr:
    if not isinstance(array.type, t.Array) or array.type.swapped:
        raise Refusal(f"expected an array in native byte order, got {c.describe(array)}")
    return Apply(t.Pointer(array.type.element), "data", (array,))


def _bitcast(site: Site, target: Expr, value: Expr, /) -> Expr:
    element, source = _type_argument(target), c.lane(value)
    if not isinstance(element, t.Scalar) or element.size != source.size:
        raise Refusal(f"{source} and {element} differ in size")
    if "b" in (element.kind, source.kind):
        raise Refusal("a bool cannot be bitcast")
    return Apply(t.with_element(value.type, element), "bitcast", (value,))


def _select(site: Site, condition: Expr, if_true: Expr, if_false: Expr, /) -> Expr:
    options = (if_true, if_false)
    common = join_lanes(options)
    if not isinstance(common, t.Scalar | t.Vector):
        raise Refusal(f"select() takes numbers or vectors, got {common}")
    shape = condition.type if isinstance(condition.type, t.Vector) else common
    mask = c.convert(condition, t.with_element(shape, t.BOOL))
    type_ = t.with_element(shape, t.element_of(common))
    return Apply(type_, "select", (mask, *(c.convert(option, type_) for option in options)))


def _splat(site: Site, value: Expr, lanes: Expr, /) -> Expr:
    shape = t.Vector(t.BOOL, _count(lanes, "the lane count", _MAX_LANES))
    return c.convert(value, t.with_element(shape, c.scalar(value)))


def _pointed_number(pointer: Expr) -> t.Scalar:
    target = pointer.type.target if isinstance(pointer.type, t.Pointer) else None
    if not isinstance(target, t.Scalar):
        raise Refusal(f"expected a pointer to numbers, got {c.describe(pointer)}")
    return t.Scalar(target.kind, target.size)


def _load_vector(site: Site, pointer: Expr, lanes: Expr, /) -> Expr:
    type_ = t.Vector(_pointed_number(pointer), _count(lanes, "the lane count", _MAX_LANES))
    return Apply(type_, "load", (pointer,))


def _fitting_vector(pointer: Expr, vector: Expr) -> Expr:
    element = _pointed_number(pointer)
    if not isinstance(vector.type, t.Vector) or vector.type.element != element:
        raise Refusal(f"expected a vector of {element}, got {c.describe(vector)}")
    return vector


def _store_vector(site: Site, pointer: Expr, vector: Expr, /) -> Expr:
    return Apply(t.NONE, "store", (_fitting_vector(pointer, vector), pointer))


def _first_lanes(operation: str, site: Site, pointer: Expr, count: Expr, vector: Expr, /) -> Expr:
    """A bool is a byte in memory, and a bit in a vector."""
    result = vector.type if operation == "load_first" else t.NONE
    if c.lane(_fitting_vector(pointer, vector)).kind != "b":
        return Apply(result, operation, (pointer, c.as_index(count), vector))
    as_bytes = c.convert(vector, t.with_element(vector.type, _BYTE))
    to_bytes = Apply(t.Pointer(_BYTE), "retype", (pointer,))
    return c.convert(_first_lanes(operation, site, to_bytes, count, as_bytes), result)


def _prefetch(site: Site, address: Expr, /, *, for_writing: Expr | None = None) -> Expr:
    writes = for_writing is None or bool(c.static(for_writing, "for_writing"))
    return Apply(t.NONE, "prefetch", (c.convert(address, t.OPAQUE),), writes)


def _leading_zeros(site: Site, value: Expr, /) -> Expr:
    if not c.lane(value).is_integer:
        raise Refusal(f"expected an integer, got {value.type}")
    return Apply(value.type, "intrinsic", (value, c.constant(False)), "ctlz")


def _checked_index(site: Site, position: Expr, extent: Expr, axis: Expr, /) -> Expr:
    number = c.static(c.as_index(axis), "the axis")
    return Index(t.PY_INT, c.as_index(position), c.as_index(extent), number, site.location)


RULES: dict[object, Rule] = {
    typing.cast: _cast,
    layout.sizeof: _sizeof,
    vocabulary.bitcast: _bitcast,
    vocabulary.ceil: functools.partial(rounded, "ceil"),
    vocabulary.checked_index: _checked_index,
    vocabulary.costs: lambda site, work, /: Apply(t.NONE, "costs", (c.convert(work, t.FLOAT64),)),
    vocabulary.floor: functools.partial(rounded, "floor"),
    vocabulary.independent: loop_only,
    vocabulary.uncached: loop_only,
    vocabulary.leading_zeros: _leading_zeros,
    vocabulary.load_first: functools.partial(_first_lanes, "load_first"),
    vocabulary.load_vector: _load_vector,
    vocabulary.multiply_add: lambda site, x, y, z, /: float_operation(
        "intrinsic", "fmuladd", x, y, z
    ),
    vocabulary.pointer_to: _pointer_to,
    vocabulary.prefetch: _prefetch,
    vocabulary.rint: functools.partial(rounded, "rint"),
    vocabulary.select: _select,
    vocabulary.spin_hint: lambda site: Apply(t.NONE, "spin_hint"),
    vocabulary.splat: _splat,
    vocabulary.stack: _stack,
    vocabulary.stack_array: _stack_array,
    vocabulary.store_first: functools.partial(_first_lanes, "store_first"),
    vocabulary.store_vector: _store_vector,
    vocabulary.text: _text,
}


def method(receiver: Expr, name: str) -> Rule | None:
    """The rule for calling `receiver.name`, if the receiver is an atomic or a vector."""
    if isinstance(receiver.type, t.Pointer) and isinstance(receiver.type.target, t.Cell):
        if name.startswith("_") or not hasattr(vocabulary.Atomic, name):
            raise Refusal(f"an atomic has no method '{name}'")
        return functools.partial(_atomic, receiver, receiver.type.target.value, name)
    if isinstance(receiver.type, t.Vector):
        if name in ("sum", "min", "max", "any", "all"):
            return functools.partial(_across_lanes, receiver, name)
        if name == "first":
            return functools.partial(_first_lane, receiver)
        if name in ("astype", "shuffle"):
            return functools.partial(_astype if name == "astype" else _shuffle, receiver)
        raise Refusal(f"a vector has no method '{name}'")
    return None


def _atomic(cell: Expr, value: t.Type, name: str, site: Site, /, *arguments: Expr) -> Expr:
    count = {"load": 0, "compare_exchange": 2}.get(name, 1)
    refused = {"load": ("release", "acq_rel"), "store": ("acquire", "acq_rel")}.get(name, ())
    allowed = [ordering for ordering in _ORDERINGS if ordering not in refused]
    last = arguments[-1] if len(arguments) == count + 1 else None
    if not isinstance(last, Const) or last.value not in allowed:
        raise Refusal(f"{name}() takes {count} values and then one of: {', '.join(allowed)}")
    if name.startswith("fetch_") and isinstance(value, t.Address):
        raise Refusal(f"{name}() needs an atomic integer")
    result = {"store": t.NONE, "compare_exchange": t.PY_BOOL}.get(name, value)
    operands = (cell, *(c.coerce(argument, value) for argument in arguments[:-1]))
    return Apply(result, "atomic", operands, (name, last.value))


def _across_lanes(vector: Expr, name: str, site: Site, /) -> Expr:
    element = c.lane(vector)
    if name in ("any", "all"):
        vector, element = c.convert(vector, t.with_element(vector.type, t.BOOL)), t.BOOL
    elif element.kind == "b":
        raise Refusal(f"{name}() needs a vector of numbers; use astype()")
    return Apply(element, "across_lanes", (vector,), name)


def _first_lane(vector: Expr, site: Site, /) -> Expr:
    return Apply(t.PY_INT, "first_lane", (c.convert(vector, t.with_element(vector.type, t.BOOL)),))


def _astype(vector: Expr, site: Site, element: Expr, /) -> Expr:
    return c.convert(vector, t.with_element(vector.type, c.scalar(Expr(_type_argument(element)))))


def _shuffle(vector: Expr, site: Site, other: Expr, lanes: Expr, /) -> Expr:
    assert isinstance(vector.type, t.Vector)
    chosen, available = c.static(lanes, "the lanes"), range(2 * vector.type.lanes)
    if not (
        isinstance(chosen, tuple)
        and chosen
        and all(type(at) is int and at in available for at in chosen)
    ):
        raise Refusal(f"the lanes must be a tuple of numbers below {len(available)}")
    operands = (vector, c.convert(other, vector.type))
    return Apply(t.Vector(vector.type.element, len(chosen)), "shuffle", operands, chosen)
