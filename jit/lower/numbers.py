"""Arithmetic, comparisons and casts on scalars and vectors. None of them traps or is undefined."""

from llvmlite import ir

from weftline.jit import types as t
from weftline.jit.lower.values import I32, I64, Builder, Value, like, llvm_type, number, suffix

_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_FLOAT_INSTRUCTIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}
_INSTRUCTIONS = {"add", "sub", "mul", "and_", "or_", "xor"}

OPERATIONS = {
    *(*_COMPARISONS, *_FLOAT_INSTRUCTIONS, *_INSTRUCTIONS),
    *("floordiv", "mod", "pow", "lshift", "rshift", "min", "max", "neg", "invert", "abs"),
}


def apply(b: Builder, operation: str, type_: t.Type, *operands: Value) -> Value:
    """`type_` is that of the operands."""
    kind = "u" if isinstance(type_, t.Address) else t.element_of(type_).kind
    if operation in _COMPARISONS:
        return compare(b, _COMPARISONS[operation], kind, *operands)
    if operation in ("min", "max"):  # As in Python, the first wins unless the second is better.
        first, second = operands
        better = compare(b, "<" if operation == "min" else ">", kind, second, first)
        return b.select(better, second, first)
    if kind == "f":
        if operation in ("abs", "pow"):
            return b.intrinsic({"abs": "fabs"}.get(operation, operation), *operands)
        return getattr(b, _FLOAT_INSTRUCTIONS.get(operation, "fneg"))(*operands)
    if operation in _INSTRUCTIONS:
        return getattr(b, operation)(*operands)
    if operation in ("floordiv", "mod"):
        quotient, remainder = _divide(b, kind == "i", *operands)
        return quotient if operation == "floordiv" else remainder
    if operation in ("lshift", "rshift"):
        return _shift(b, operation, t.element_of(type_), *operands)
    (value,) = operands
    if operation == "invert":
        return b.xor(value, number(value.type, -1))
    if operation == "neg":
        return b.sub(number(value.type, 0), value)
    return b.intrinsic("abs", value, ir.IntType(1)(0)) if kind == "i" else value


def compare(b: Builder, symbol: str, kind: str, left: Value, right: Value) -> Value:
    if kind == "f":
        return (b.fcmp_unordered if symbol == "!=" else b.fcmp_ordered)(symbol, left, right)
    return (b.icmp_signed if kind == "i" else b.icmp_unsigned)(symbol, left, right)


def _divide(b: Builder, signed: bool, left: Value, right: Value) -> tuple[Value, Value]:
    """Floor division. As in NumPy, dividing by zero gives zero, and overflow wraps."""
    zero, one, minus_one = (number(left.type, x) for x in (0, 1, -1))
    by_zero = b.icmp_signed("==", right, zero)
    if not signed:
        divisor = b.select(by_zero, one, right)
        return b.select(by_zero, zero, b.udiv(left, divisor)), b.urem(left, divisor)
    traps = b.or_(by_zero, b.icmp_signed("==", right, minus_one))
    divisor = b.select(traps, one, right)
    quotient, remainder = b.sdiv(left, divisor), b.srem(left, divisor)
    signs_differ = b.icmp_signed("<", b.xor(remainder, divisor), zero)
    rounded_up = b.and_(signs_differ, b.icmp_signed("!=", remainder, zero))
    quotient = b.sub(quotient, b.zext(rounded_up, left.type))
    remainder = b.select(rounded_up, b.add(remainder, divisor), remainder)
    return b.select(traps, b.mul(left, right), quotient), remainder


def _shift(b: Builder, operation: str, element: t.Scalar, value: Value, count: Value) -> Value:
    """As in NumPy, a count that is negative or too large shifts every bit out."""
    most = number(value.type, 8 * element.size - 1)
    limited = b.intrinsic("umin", count, most)
    if operation == "rshift" and element.kind == "i":
        return b.ashr(value, limited)
    shifted = (b.shl if operation == "lshift" else b.lshr)(value, limited)
    return b.select(b.icmp_unsigned(">", count, most), number(value.type, 0), shifted)


def cast(b: Builder, value: Value, source: t.Scalar, target: t.Scalar) -> Value:
    type_ = like(value.type, llvm_type(target))
    if (source.kind, source.size) == (target.kind, target.size):
        return value
    if target.kind == "b":
        return compare(b, "!=", source.kind, value, number(value.type, 0))
    if target.kind == "f":
        if source.kind == "f":
            return (b.fpext if target.size > source.size else b.fptrunc)(value, type_)
        return (b.sitofp if source.kind == "i" else b.uitofp)(value, type_)
    if source.kind == "f":
        # Saturating, since the plain instruction is undefined out of range.
        wide = like(value.type, I32 if target.size < 4 or target == t.INT32 else I64)
        if wide == like(value.type, I32):
            return b.trunc(_saturated_int32(b, value), type_)
        name = f"llvm.fpto{'u' if target == t.UINT64 else 's'}i.sat"
        whole = b.call_named(f"{name}.{suffix(wide)}.{suffix(value.type)}", wide, value)
        return b.trunc(whole, type_)
    if target.size < source.size:
        return b.trunc(value, type_)
    return (b.sext if source.kind == "i" else b.zext)(value, type_)


def _saturated_int32(b: Builder, value: Value) -> Value:
    """As `llvm.fptosi.sat`, which x86 does one lane at a time."""
    wide = like(value.type, I32)
    least, limit = (number(value.type, x) for x in (-(2.0**31), 2.0**31))
    whole = b.fptosi(b.select(b.fcmp_ordered(">", value, least), value, least), wide)
    whole = b.select(b.fcmp_ordered(">=", value, limit), number(wide, 2**31 - 1), whole)
    return b.select(b.fcmp_unordered("uno", value, value), number(wide, 0), whole)
