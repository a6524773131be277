"""Arithmetic that is done while compiling."""

import ast
import contextlib
import operator
from collections.abc import Callable

from weftline.jit.errors import Refusal
from weftline.jit.infer import syntax
from weftline.jit.infer.conversions import constant, lane
from weftline.jit.tree import Const, Expr

_LONGEST_SHIFT = 64
_MOST_BITS = 4096


def exact_integer(node: ast.expr, look_up: Callable[[str], object]) -> int | None:
    """Python's value for arithmetic on integer literals and globals alone, such as `2**63 - 1`.

    Such an expression is one literal to its reader, so its parts need not fit in 64 bits.
    """

    def evaluate(part: ast.expr) -> int | None:
        value: object = None
        match part:
            case ast.Constant():
                value = part.value
            case ast.Name(name):
                value = look_up(name)
            case ast.UnaryOp(ast.USub(), operand) if (number := evaluate(operand)) is not None:
                value = -number
            case ast.BinOp(left, op, right):
                if (b := evaluate(right)) is not None and (a := evaluate(left)) is not None:
                    value = _exactly(syntax.BINARY[type(op)], a, b)
        return value if type(value) is int else None

    return evaluate(node) if isinstance(node, ast.BinOp | ast.UnaryOp) else None


def _exactly(operation: str, a: int, b: int) -> object:
    growth = {"pow": (a.bit_length() - 1) * b, "lshift": b}.get(operation, 0)
    if growth > _MOST_BITS:
        raise Refusal("this integer does not fit in 64 bits")
    return _compute(operation, a, b)


def fold(operation: str, *operands: Expr) -> Expr | None:
    """The result for Python constants. Integers wrap, as they would at run time."""
    numbers = [x.value for x in operands if isinstance(x, Const) and lane(x).weak]
    if len(numbers) != len(operands):
        return None
    if operation in ("pow", "lshift") and numbers[1] > _LONGEST_SHIFT:
        return None
    result = _compute(operation, *numbers)
    if type(result) is int:
        result = (result + 2**63) % 2**64 - 2**63
    return constant(result) if isinstance(result, int | float) else None


def _compute(operation: str, *numbers: float) -> object:
    with contextlib.suppress(ArithmeticError, TypeError, ValueError):
        return getattr(operator, operation)(*numbers)
    return None
