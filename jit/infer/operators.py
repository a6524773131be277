"""The typing of Python's operators, which follows NumPy's."""

import functools
import operator

import numpy as np

from weftline.jit import arithmetic, layout
from weftline.jit import types as t
from weftline.jit.errors import Refusal
from weftline.jit.infer.conversions import (
    as_index,
    constant,
    convert,
    describe,
    each_once,
    fits,
    items,
    lane,
    once,
)
from weftline.jit.infer.folding import fold
from weftline.jit.infer.program import Site
from weftline.jit.infer.promotion import join, promote
from weftline.jit.tree import Apply, Const, Expr, integer

# Operations go by their names in Python's `operator` module.
_BITWISE = ("and_", "or_", "xor")
_SHIFTS = ("lshift", "rshift")
_KINDS_REFUSED = {"invert": "f", "neg": "b"}
if "?->?" not in np.positive.types:  # Newer versions of NumPy allow it.
    _KINDS_REFUSED["pos"] = "b"
_ON_FLOATS = {"floordiv": arithmetic.float_floor_divide, "mod": arithmetic.float_modulo}


def binary(site: Site, operation: str, left: Expr, right: Expr) -> Expr:
    if isinstance(left.type, t.Pointer) and operation == "add":
        return advance(left, right)
    if folded := fold(operation, left, right):
        return folded
    if operation != "truediv":
        _check_huge_constant(left, lane(right))
        _check_huge_constant(right, lane(left))
    element = _operand_type(operation, promote(lane(left), lane(right)))
    if operation == "truediv" and element.kind != "f":
        element = t.PY_FLOAT if element.weak else t.FLOAT64
    exponent = right.value if operation == "pow" and isinstance(right, Const) else None
    if element == t.PY_INT and exponent is not None and exponent < 0:
        element = t.PY_FLOAT
    type_ = _shaped_like(left, right, element)
    left, right = convert(left, type_), convert(right, type_)
    if isinstance(type_, t.Vector) and operation in ("floordiv", "mod", "pow"):
        raise Refusal("vectors have no //, % or **")
    if element.kind == "b":
        operation = {"add": "or_", "mul": "and_"}.get(operation, operation)
    elif element.kind == "f" and operation in _ON_FLOATS:
        return site.call(_ON_FLOATS[operation], left, right)
    elif exponent == 2:
        return once(left, lambda base: Apply(type_, "mul", (base, base)))
    elif element.is_integer and operation == "pow":
        natural = exponent is not None and exponent >= 0
        power = arithmetic.natural_power if natural else arithmetic.integer_power
        return site.call(power, left, right)
    return Apply(type_, operation, (left, right))


def _check_huge_constant(value: Expr, partner: t.Scalar) -> None:
    """A literal from 2**63 up is a uint64, so with a signed partner it would quietly be a float."""
    huge = isinstance(value, Const) and value.type == t.UINT64 and value.value >= 2**63
    if huge and partner.kind == "i" and not partner.weak:
        raise Refusal(f"this constant is out of bounds for {partner}; cast that to np.uint64")


def _operand_type(operation: str, common: t.Scalar) -> t.Scalar:
    if common.kind == "f" and operation in _BITWISE + _SHIFTS:
        raise Refusal(f"this operator needs integers, and the operands combine to {common}")
    if common.kind != "b" or operation in _BITWISE:
        return common
    if common.weak:
        return t.PY_INT
    if operation == "sub":
        raise Refusal("NumPy's booleans cannot be subtracted; use ^, or cast them")
    return common if operation in ("add", "mul") else t.Scalar("i", 1)


def _shaped_like(left: Expr, right: Expr, element: t.Scalar) -> t.Type:
    return t.with_element(left.type if isinstance(left.type, t.Vector) else right.type, element)


def unary(operation: str, operand: Expr) -> Expr:
    element = lane(operand)
    if element == t.PY_BOOL:
        operand, element = convert(operand, t.PY_INT), t.PY_INT
    if element.kind == _KINDS_REFUSED.get(operation):
        raise Refusal(f"this operator is not defined for {element}")
    if operation == "pos":
        return operand
    return fold(operation, operand) or Apply(operand.type, operation, (operand,))


def compare(operation: str, left: Expr, right: Expr) -> Expr:
    if operation in ("is_", "is_not"):
        return _identity(operation, left, right)
    if isinstance(left, Const) and isinstance(right, Const) and left.type == right.type == t.STATIC:
        return _compare_objects(operation, left, right)
    if isinstance(left.type, t.Tuple) and isinstance(right.type, t.Tuple):
        return each_once([left, right], lambda held: _compare_tuples(operation, *held))
    if folded := fold(operation, left, right):
        return folded
    a, b = lane(left), lane(right)
    result = _shaped_like(left, right, t.PY_BOOL if a.weak and b.weak else t.BOOL)
    common = promote(a, b)
    if a.is_integer and b.is_integer:
        # Integers compare by value, even where no 64-bit type holds both.
        holds_both = common.is_integer and _holds(common, left) and _holds(common, right)
        common = common if holds_both else t.Scalar("i", 16 if t.UINT64 in (a, b) else 8)
    type_ = _shaped_like(left, right, common)
    if common.size == 16:
        left, right = (Apply(t.with_element(x.type, common), "cast", (x,)) for x in (left, right))
    return Apply(result, operation, (convert(left, type_), convert(right, type_)))


def _compare_objects(operation: str, left: Const, right: Const) -> Expr:
    """As in `x.dtype == np.float32`."""
    both = f"{describe(left)} and {describe(right)}"
    if operation not in ("eq", "ne"):
        raise Refusal(f"{both} have no order")
    try:
        return constant(bool(getattr(operator, operation)(left.value, right.value)))
    except Exception as error:
        raise Refusal(f"{both} cannot be compared: {error}") from None


def _compare_tuples(operation: str, left: Expr, right: Expr) -> Expr:
    """As in `x.shape == y.shape`."""
    if operation not in ("eq", "ne"):
        raise Refusal("tuples can only be compared with == and !=")
    ours, theirs = items(left), items(right)
    if len(ours) != len(theirs):
        return constant(operation == "ne")
    combine = "and_" if operation == "eq" else "or_"
    return functools.reduce(
        lambda so_far, answer: Apply(t.PY_BOOL, combine, (so_far, convert(answer, t.PY_BOOL))),
        map(functools.partial(compare, operation), ours, theirs),
        constant(operation == "eq"),
    )


def _holds(common: t.Scalar, value: Expr) -> bool:
    if isinstance(value, Const):
        return fits(value.value, common)
    return not lane(value).weak or (common.kind, common.size) == ("i", 8)


def _identity(operation: str, left: Expr, right: Expr) -> Expr:
    if isinstance(left.type, t.Address) or isinstance(right.type, t.Address):
        common = t.OPAQUE if t.OPAQUE in (left.type, right.type) else join([left, right])
        operands = (convert(left, common), convert(right, common))
        return Apply(t.PY_BOOL, "eq" if operation == "is_" else "ne", operands)
    if isinstance(left, Const) and isinstance(right, Const) and left.type == right.type == t.STATIC:
        return constant(getattr(operator, operation)(left.value, right.value))
    if t.NONE not in (left.type, right.type):
        raise Refusal("`is` compares pointers, or a value with None; use == for numbers")
    answer = constant((left.type == right.type) == (operation == "is_"))
    return once(left, lambda _: once(right, lambda _: answer))


def advance(pointer: Expr, items: Expr) -> Expr:
    assert isinstance(pointer.type, t.Pointer)
    size, _ = layout.measure(pointer.type.target)
    distance = Apply(t.PY_INT, "mul", (as_index(items), integer(size)))
    return Apply(pointer.type, "offset", (pointer, distance))
