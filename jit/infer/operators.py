"""The typing of Python's operators, which follows NumPy's."""

import contextlib
import operator
from collections.abc import Callable

from weftline.jit import arithmetic, layout
from weftline.jit import types as t
from weftline.jit.errors import Refusal
from weftline.jit.infer.conversions import (
    as_index,
    constant,
    convert,
    describe,
    fits,
    lane,
    once,
)
from weftline.jit.infer.program import Site
from weftline.jit.infer.promotion import join, promote
from weftline.jit.tree import Apply, Const, Expr, integer

# Operations go by their names in Python's `operator` module.
_BITWISE = ("and_", "or_", "xor")
_SHIFTS = ("lshift", "rshift")
_ON_FLOATS = {"floordiv": arithmetic.float_floor_divide, "mod": arithmetic.float_modulo}
_LONGEST_FOLDED_SHIFT = 64


def binary(site: Site, operation: str, left: Expr, right: Expr) -> Expr:
    if isinstance(left.type, t.Pointer) and operation == "add":
        return advance(left, right)
    if folded := _fold(operation, left, right):
        return folded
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


def _fold(operation: str, *operands: Expr) -> Expr | None:
    """Python's own answer for Python constants, where that is a number in range."""
    numbers = [x.value for x in operands if isinstance(x, Const) and lane(x).weak]
    if len(numbers) != len(operands):
        return None
    if operation in ("pow", "lshift") and numbers[1] > _LONGEST_FOLDED_SHIFT:
        return None
    compute: Callable[..., object] = getattr(operator, operation)
    with contextlib.suppress(ArithmeticError, TypeError, ValueError, Refusal):
        if isinstance(result := compute(*numbers), int | float):
            return constant(result)
    return None


def unary(operation: str, operand: Expr) -> Expr:
    element = lane(operand)
    if element == t.PY_BOOL:
        operand, element = convert(operand, t.PY_INT), t.PY_INT
    if operation == "neg" and isinstance(operand, Const) and operand.value == 2**63:
        return integer(-(2**63))  # The literal alone was too large for a Python `int` here.
    if element.kind == {"invert": "f", "neg": "b", "pos": "b"}.get(operation):
        raise Refusal(f"this operator is not defined for {element}")
    if operation == "pos":
        return operand
    return _fold(operation, operand) or Apply(operand.type, operation, (operand,))


def compare(operation: str, left: Expr, right: Expr) -> Expr:
    if operation in ("is_", "is_not"):
        return _identity(operation, left, right)
    if isinstance(left, Const) and isinstance(right, Const) and left.type == right.type == t.STATIC:
        if operation not in ("eq", "ne"):
            raise Refusal(f"{describe(left)} and {describe(right)} have no order")
        return constant(bool(getattr(operator, operation)(left.value, right.value)))
    if folded := _fold(operation, left, right):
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


def _holds(common: t.Scalar, value: Expr) -> bool:
    if isinstance(value, Const):
        return fits(value.value, common)
    return not lane(value).weak or (common.kind, common.size) == ("i", 8)


def _identity(operation: str, left: Expr, right: Expr) -> Expr:
    if isinstance(left.type, t.Address) or isinstance(right.type, t.Address):
        common = t.OPAQUE if t.OPAQUE in (left.type, right.type) else join([left, right])
        operands = (convert(left, common), convert(right, common))
        return Apply(t.PY_BOOL, "eq" if operation == "is_" else "ne", operands)
    if t.NONE not in (left.type, right.type):
        raise Refusal("`is` compares pointers, or a value with None; use == for numbers")
    answer = constant((left.type == right.type) == (operation == "is_"))
    return once(left, lambda _: once(right, lambda _: answer))


def advance(pointer: Expr, items: Expr) -> Expr:
    assert isinstance(pointer.type, t.Pointer)
    size, _ = layout.measure(pointer.type.target)
    distance = Apply(t.PY_INT, "mul", (as_index(items), integer(size)))
    return Apply(pointer.type, "offset", (pointer, distance))
