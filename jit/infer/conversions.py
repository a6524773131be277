"""Turning Python values into constants, and values of one type into another."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from weftline.jit import types as t
from weftline.jit.errors import Refusal
from weftline.jit.tree import Apply, Const, Expr, Let, Local, Read, read

MAX_TUPLE_ITEMS = 1024


def constant(value: Any) -> Expr:
    """The expression for a literal, a global or a closure value."""
    if value is None:
        return Const(t.NONE, None)
    if isinstance(value, np.generic) and (scalar := t.Scalar.of(value.dtype)):
        return Const(scalar, value.item())
    if isinstance(value, bool):
        return Const(t.PY_BOOL, value)
    if isinstance(value, int):
        for type_ in (t.PY_INT, t.UINT64):
            if fits(value, type_):
                return Const(type_, int(value))
        raise Refusal("this integer does not fit in 64 bits; write it as a float")
    if isinstance(value, float):
        return Const(t.PY_FLOAT, float(value))
    if isinstance(value, tuple):
        return make_tuple([constant(item) for item in value])
    if isinstance(value, np.ndarray):
        raise Refusal("a global array would hide a dependency; pass it as an argument")
    return Const(t.STATIC, value)


def make_tuple(items: Sequence[Expr]) -> Expr:
    type_ = t.Tuple(tuple(runtime(item).type for item in items))
    if _count_items(type_) > MAX_TUPLE_ITEMS:
        raise Refusal(f"a tuple holds at most {MAX_TUPLE_ITEMS} items, inner tuples' included")
    return Apply(type_, "tuple", tuple(items))


def _count_items(type_: t.Type) -> int:
    return sum(1 + _count_items(x) for x in type_.items) if isinstance(type_, t.Tuple) else 0


def item(value: Expr, position: int) -> Expr:
    assert isinstance(value.type, t.Tuple)
    if isinstance(value, Apply) and value.operation == "tuple" and is_inert(value):
        return value.operands[position]
    return Apply(value.type.items[position], "item", (value,), position)


def items(value: Expr) -> list[Expr]:
    """The items of a tuple that may be evaluated repeatedly: see `once`."""
    assert isinstance(value.type, t.Tuple)
    return [item(value, position) for position in range(len(value.type.items))]


def once(value: Expr, use: Callable[[Expr], Expr]) -> Expr:
    """Build an expression that mentions `value` any number of times, but evaluates it once."""
    return each_once([value], lambda held: use(held[0]))


def each_once(values: Sequence[Expr], use: Callable[[list[Expr]], Expr]) -> Expr:
    """`once` for several values, which are evaluated in order."""
    temporaries = [None if is_inert(x) else Local("temporary", x.type) for x in values]
    pairs = list(zip(temporaries, values, strict=True))
    body = use([read(temporary) if temporary else value for temporary, value in pairs])
    for temporary, value in reversed(pairs):
        if temporary:
            body = Let(body.type, temporary, value, body)
    return body


def is_inert(value: Expr) -> bool:
    """Whether evaluating it has no effect and next to no cost."""
    if isinstance(value, Apply) and value.operation in ("tuple", "extent", "item"):
        return all(map(is_inert, value.operands))
    return isinstance(value, Const | Read)


def describe(value: Expr) -> str:
    if isinstance(value, Const) and value.type == t.STATIC:
        name = "..." if value.value is ... else getattr(value.value, "__name__", None)
        return f"'{name}'" if name else f"a {type(value.value).__name__}"
    return str(value.type)


def runtime(value: Expr) -> Expr:
    if value.type == t.STATIC:
        raise Refusal(f"{describe(value)} is not a value that compiled code can hold")
    return value


def static(value: Expr, wanted: str) -> Any:
    """The Python value of an expression that must be known while compiling."""
    if isinstance(value, Const):
        return value.value
    if isinstance(value, Apply) and value.operation == "tuple":
        return tuple(static(operand, wanted) for operand in value.operands)
    raise Refusal(f"{wanted} must be a constant")


def scalar(value: Expr) -> t.Scalar:
    if isinstance(value.type, t.Scalar):
        return value.type
    hint = ""
    if isinstance(value.type, t.Array):
        hint = "; loop over its elements" if value.type.ndim else "; take its element with [()]"
    raise Refusal(f"expected a number, got {describe(value)}{hint}")


def lane(value: Expr) -> t.Scalar:
    return value.type.element if isinstance(value.type, t.Vector) else scalar(value)


def fits(number: float, type_: t.Scalar) -> bool:
    """Whether the type holds the number exactly."""
    if type_.kind == "f":
        with np.errstate(over="ignore"):
            return number != number or float(type_.dtype.type(number)) == number
    if type_.kind == "b":
        return isinstance(number, bool)
    limits = np.iinfo(type_.dtype)
    return isinstance(number, int) and limits.min <= number <= limits.max


def convert(value: Expr, target: t.Type) -> Expr:
    """Convert as NumPy's `astype` does, except that a Python integer constant must fit."""
    source = value.type
    if source == target:
        return value
    if isinstance(source, t.Tuple) and isinstance(target, t.Tuple):
        return _convert_items(value, target, convert)
    if isinstance(target, t.Address) and source == t.NONE:
        return Apply(target, "null", (value,))
    if target == t.OPAQUE and isinstance(source, t.Address):
        return Apply(target, "retype", (value,))
    if isinstance(source, t.Array) and isinstance(target, t.Array):
        return Apply(target, "retype", (value,))
    if isinstance(target, t.Vector) and isinstance(source, t.Scalar):
        return Apply(target, "splat", (convert(value, target.element),))
    if isinstance(target, t.Vector) and isinstance(source, t.Vector):
        if source.lanes != target.lanes:
            raise Refusal(f"expected {target}, got {source}")
        return Apply(target, "cast", (value,))
    if not isinstance(target, t.Scalar):
        raise Refusal(f"expected {target}, got {describe(value)}")
    if scalar(value).weak and isinstance(value, Const) and fits(value.value, target):
        return Const(target, target.python_type(value.value))
    if source == t.PY_INT and isinstance(value, Const) and target.is_integer:
        raise Refusal(f"the Python integer {value.value} is out of bounds for {target}")
    return Apply(target, "cast", (value,))


def coerce(value: Expr, target: t.Type) -> Expr:
    """Convert to a declared type. What could lose information needs an explicit cast."""
    source = value.type
    if isinstance(source, t.Tuple) and isinstance(target, t.Tuple):
        return _convert_items(value, target, coerce)
    if isinstance(source, t.Scalar) and isinstance(target, t.Scalar):
        adopts = source.weak and np.result_type(source.python_type(), target.dtype) == target.dtype
        if not adopts and not np.can_cast(source.dtype, target.dtype):
            raise Refusal(f"{source} does not fit in {target}; cast it")
    return convert(value, target)


def _convert_items(value: Expr, target: t.Tuple, each: Callable[[Expr, t.Type], Expr]) -> Expr:
    assert isinstance(value.type, t.Tuple)
    if len(value.type.items) != len(target.items):
        raise Refusal(f"expected {target}, got {value.type}")
    return once(value, lambda held: make_tuple([*map(each, items(held), target.items)]))


def as_index(value: Expr) -> Expr:
    """An integer as Python's `int`, for a subscript or the bounds of a range."""
    if not scalar(value).is_integer:
        hint = "; divide with //, or convert with int()" if scalar(value).kind == "f" else ""
        raise Refusal(f"expected an integer, got {value.type}{hint}")
    highest = 2**63 - 1  # Past this a uint64 would turn negative, and count from the end.
    if isinstance(value, Const):
        return Const(t.PY_INT, min(value.value, highest))
    if value.type == t.UINT64:
        value = Apply(t.UINT64, "min", (value, Const(t.UINT64, highest)))
    return convert(value, t.PY_INT)


def truth(value: Expr) -> Expr:
    if isinstance(value.type, t.Address):
        return Apply(t.PY_BOOL, "ne", (value, convert(constant(None), value.type)))
    scalar(value)
    if isinstance(value, Const):
        return Const(t.PY_BOOL, bool(value.value))
    return convert(value, t.PY_BOOL)
