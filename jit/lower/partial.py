"""Loads and stores of a vector's first lanes, which touch no memory beyond those.

With AVX-512 a masked access costs what a whole one does. Elsewhere whole vectors get a branch of
their own, and without any masked instruction the others are copied through the stack.
"""

from collections.abc import Callable

from llvmlite import ir

from weftline.jit import backend
from weftline.jit.lower.values import I1, I64, Builder, Value, suffix


def load_first(b: Builder, pointer: Value, count: Value, rest: Value) -> Value:
    def part() -> Value:
        if _has_masks(rest.type):
            name = f"llvm.masked.load.{suffix(rest.type)}.p0"
            return b.call_named(name, rest.type, pointer, _mask(b, count, rest.type), rest)
        copy = _spilled(b, rest)
        _copy(b, copy, pointer, count, rest.type)
        return b.fetch(copy, rest.type)

    if _masks_are_free():
        return part()
    loaded = _by_count(b, count, rest.type, lambda: b.fetch(pointer, rest.type), part)
    merged = b.phi(rest.type)
    for value, block in loaded:
        merged.add_incoming(value, block)
    return merged


def store_first(b: Builder, pointer: Value, count: Value, vector: Value) -> None:
    def part() -> None:
        if _has_masks(vector.type):
            name = f"llvm.masked.store.{suffix(vector.type)}.p0"
            b.call_named(name, ir.VoidType(), vector, pointer, _mask(b, count, vector.type))
        else:
            _copy(b, pointer, _spilled(b, vector), count, vector.type)

    if _masks_are_free():
        part()
    else:
        _by_count(b, count, vector.type, lambda: b.put(vector, pointer), part)


def _masks_are_free() -> bool:
    return "+avx512bw" in backend.host().features


def _has_masks(type_: ir.VectorType) -> bool:
    return _masks_are_free() or ("+avx2" in backend.host().features and _lane_bytes(type_) >= 4)


def _by_count(
    b: Builder, count: Value, type_: ir.VectorType, *ways: Callable[[], Value]
) -> list[tuple[Value, ir.Block]]:
    """Take the first way for a whole vector, or else the second."""
    ends = []
    with b.if_else(b.icmp_signed(">=", count, I64(type_.count)), likely=True) as branches:
        for branch, way in zip(branches, ways, strict=True):
            with branch:
                ends.append((way(), b.block))
    return ends


def _mask(b: Builder, count: Value, type_: ir.VectorType) -> Value:
    """Made as an integer's bits, which leaves the vector units free."""
    bits = ir.IntType(type_.count)
    shift = b.intrinsic("smax", count, I64(0))
    shift = b.trunc(shift, bits) if bits.width < 64 else b.zext(shift, bits)
    is_whole = b.icmp_signed(">=", count, I64(type_.count))
    mask = b.select(is_whole, bits(-1), b.not_(b.shl(bits(-1), shift)))
    return b.bitcast(mask, ir.VectorType(I1, type_.count))


def _spilled(b: Builder, vector: Value) -> Value:
    slot = b.allocate(vector.type)
    b.put(vector, slot)
    return slot


def _copy(b: Builder, target: Value, source: Value, count: Value, type_: ir.VectorType) -> None:
    """For fewer lanes than the vector has."""
    size = b.mul(b.intrinsic("smax", count, I64(0)), I64(_lane_bytes(type_)))
    b.call_named("llvm.memcpy.p0.p0.i64", ir.VoidType(), target, source, size, I1(0))


def _lane_bytes(type_: ir.VectorType) -> int:
    return int(suffix(type_.element)[1:]) // 8
