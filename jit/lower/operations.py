"""One rule for each primitive of the typed tree that is not plain arithmetic."""

import math
import platform
from collections.abc import Callable

from llvmlite import ir
from llvmlite.ir.instructions import StoreAtomicInstr

from weftline.jit import layout
from weftline.jit import types as t
from weftline.jit.lower import numbers, partial
from weftline.jit.lower.values import (
    I8,
    I32,
    I64,
    POINTER,
    Builder,
    Parts,
    Value,
    llvm_type,
    number,
    packed_type,
    part_types,
    suffix,
    widening_of,
)
from weftline.jit.tree import Apply

Rule = Callable[..., Parts]
"""Takes the builder, the node, and the parts of each operand."""

_RULES: dict[str, Rule] = {}


def apply(b: Builder, node: Apply, operands: list[Parts]) -> Parts:
    if node.operation in numbers.OPERATIONS:
        values = (value for (value,) in operands)
        return [numbers.apply(b, node.operation, node.operands[0].type, *values)]
    return _RULES[node.operation](b, node, *operands)


def _rule(function: Rule) -> Rule:
    _RULES[function.__name__.removeprefix("_")] = function
    return function


# Numbers


@_rule
def _cast(b: Builder, node: Apply, value: Parts) -> Parts:
    return [numbers.cast(b, value[0], t.element_of(node.operands[0].type), t.element_of(node.type))]


@_rule
def _bitcast(b: Builder, node: Apply, value: Parts) -> Parts:
    return [b.bitcast(value[0], llvm_type(node.type))]


@_rule
def _select(b: Builder, node: Apply, condition: Parts, if_true: Parts, if_false: Parts) -> Parts:
    return [b.select(condition[0], if_true[0], if_false[0])]


@_rule
def _intrinsic(b: Builder, node: Apply, *operands: Parts) -> Parts:
    return [b.intrinsic(node.detail, *(value for (value,) in operands))]


@_rule
def _libm(b: Builder, node: Apply, *operands: Parts) -> Parts:
    name = node.detail + ("f" if node.type == t.FLOAT32 else "")
    call = b.call_named(name, llvm_type(node.type), *(value for (value,) in operands))
    for attribute in ("readnone", "nounwind"):  # Nothing here looks at errno.
        call.callee.attributes.add(attribute)
    return [call]


@_rule
def _frexp(b: Builder, node: Apply, value: Parts) -> Parts:
    name = "frexpf" if node.operands[0].type == t.FLOAT32 else "frexp"
    exponent = b.allocate(I32)
    fraction = b.call_named(name, value[0].type, value[0], exponent)
    return [fraction, b.sext(b.fetch(exponent, I32), I64)]


# Tuples


@_rule
def _tuple(b: Builder, node: Apply, *items: Parts) -> Parts:
    return [part for item in items for part in item]


@_rule
def _item(b: Builder, node: Apply, parts: Parts) -> Parts:
    whole = node.operands[0].type
    assert isinstance(whole, t.Tuple)
    first = len(part_types(t.Tuple(whole.items[: node.detail])))
    return parts[first : first + len(part_types(node.type))]


# Arrays


def _split(node: Apply, array: Parts) -> tuple[Value, Parts, Parts]:
    """The data pointer, lengths and strides of the node's first operand."""
    type_ = node.operands[0].type
    assert isinstance(type_, t.Array)
    lengths, strides = array[1 : 1 + type_.ndim], array[1 + type_.ndim :]
    if type_.dense:
        strides[-1] = I64(type_.element.size)
    return array[0], lengths, strides


@_rule
def _extent(b: Builder, node: Apply, array: Parts) -> Parts:
    return [array[1 + node.detail]]


@_rule
def _data(b: Builder, node: Apply, array: Parts) -> Parts:
    return array[:1]


@_rule
def _take(b: Builder, node: Apply, array: Parts, index: Parts) -> Parts:
    data, lengths, strides = _split(node, array)
    del lengths[node.detail]
    return [b.offset(data, b.mul(index[0], strides.pop(node.detail))), *lengths, *strides]


@_rule
def _slice(b: Builder, node: Apply, array: Parts, span: Parts, step: Parts) -> Parts:
    data, lengths, strides = _split(node, array)
    first, lengths[node.detail] = span
    data = b.offset(data, b.mul(first, strides[node.detail]))
    strides[node.detail] = b.mul(strides[node.detail], step[0])
    return [data, *lengths, *strides]


@_rule
def _local(b: Builder, node: Apply) -> Parts:
    assert isinstance(node.type, t.Array)
    (lengths, _), size = node.detail, node.type.element.size
    data = b.allocate_bytes(size * math.prod(lengths), t.CACHE_LINE, zeroed=True)
    strides = (size * math.prod(lengths[axis + 1 :]) for axis in range(len(lengths)))
    return [data, *map(I64, lengths), *map(I64, strides)]


# Memory


@_rule
def _retype(b: Builder, node: Apply, value: Parts) -> Parts:
    if isinstance(node.type, t.Array):
        data, lengths, strides = _split(node, value)
        return [data, *lengths, *strides]
    return value


@_rule
def _null(b: Builder, node: Apply, nothing: Parts) -> Parts:
    return [POINTER(None)]


@_rule
def _offset(b: Builder, node: Apply, pointer: Parts, distance: Parts) -> Parts:
    return [b.offset(pointer[0], distance[0])]


@_rule
def _to_address(b: Builder, node: Apply, pointer: Parts) -> Parts:
    return [b.ptrtoint(pointer[0], I64)]


@_rule
def _from_address(b: Builder, node: Apply, address: Parts) -> Parts:
    return [b.inttoptr(address[0], POINTER)]


def _is_swapped(pointer: t.Type) -> bool:
    return isinstance(pointer, t.Pointer) and pointer.swapped


@_rule
def _load(b: Builder, node: Apply, pointer: Parts) -> Parts:
    return [b.fetch(pointer[0], llvm_type(node.type), swapped=_is_swapped(node.operands[0].type))]


@_rule
def _store(b: Builder, node: Apply, value: Parts, pointer: Parts) -> Parts:
    b.put(value[0], pointer[0], swapped=_is_swapped(node.operands[1].type))
    return []


@_rule
def _stack(b: Builder, node: Apply) -> Parts:
    size, alignment, zeroed = node.detail
    return [b.allocate_bytes(size, alignment, zeroed=zeroed)]


@_rule
def _text(b: Builder, node: Apply) -> Parts:
    encoded = bytearray(node.detail.encode() + b"\0")
    content = ir.Constant(ir.ArrayType(I8, len(encoded)), encoded)
    text = ir.GlobalVariable(b.module, content.type, b.module.get_unique_name("text"))
    text.initializer, text.global_constant, text.linkage = content, True, "private"
    return [b.offset(text, 0)]


@_rule
def _prefetch(b: Builder, node: Apply, address: Parts) -> Parts:
    for_writing, keep_close, data = I32(int(node.detail)), I32(3), I32(1)
    b.call_named("llvm.prefetch.p0", ir.VoidType(), address[0], for_writing, keep_close, data)
    return []


# Threads


@_rule
def _costs(b: Builder, node: Apply, work: Parts) -> Parts:
    return []  # It is for `analysis/parallel.py`.


_UPDATES = {"exchange": "xchg", "fetch_add": "add", "fetch_and": "and", "fetch_or": "or"}
_IF_EXCHANGE_FAILS = {"release": "monotonic", "acq_rel": "acquire"}


@_rule
def _atomic(b: Builder, node: Apply, cell: Parts, *operands: Parts) -> Parts:
    (method, ordering), pointer, values = node.detail, cell[0], [value for (value,) in operands]
    ordering = "monotonic" if ordering == "relaxed" else ordering
    if method == "load":
        size, _ = layout.measure(node.type)
        return [b.load_atomic(pointer, ordering, size, typ=llvm_type(node.type))]
    if method == "store":
        size, _ = layout.measure(node.operands[1].type)
        b._insert(StoreAtomicInstr(b.block, values[0], pointer, ordering, size))
        return []
    if method == "compare_exchange":
        outcome = b.cmpxchg(pointer, *values, ordering, _IF_EXCHANGE_FAILS.get(ordering, ordering))
        return [b.extract_value(outcome, 1)]
    unsigned = isinstance(node.type, t.Scalar) and node.type.kind == "u"
    update = _UPDATES.get(method, "u" * unsigned + method.removeprefix("fetch_"))
    return [b.atomic_rmw(update, pointer, values[0], ordering)]


@_rule
def _spin_hint(b: Builder, node: Apply) -> Parts:
    if platform.machine() == "x86_64":
        b.call_named("llvm.x86.sse2.pause", ir.VoidType())
    elif platform.machine() in ("aarch64", "arm64"):
        b.call_named("llvm.aarch64.hint", ir.VoidType(), I32(1))
    return []


# Functions


@_rule
def _extern(b: Builder, node: Apply) -> Parts:
    assert isinstance(node.type, t.Signature)
    result = packed_type(part_types(node.type.result))
    return [b.declare(node.detail, result, part_types(t.Tuple(node.type.parameters)))]


@_rule
def _call_pointer(b: Builder, node: Apply, callee: Parts, *arguments: Parts) -> Parts:
    result = packed_type(part_types(node.type))
    call = b.call_pointer(callee[0], result, *_tuple(b, node, *arguments))
    for position, argument in enumerate(node.operands[1:]):
        if widening := widening_of(argument.type):
            call.arg_attributes[position] = ir.values.ArgumentAttributes([widening])
    return b.unpack(call)


# Vectors


@_rule
def _load_first(b: Builder, node: Apply, pointer: Parts, count: Parts, rest: Parts) -> Parts:
    return [partial.load_first(b, pointer[0], count[0], rest[0])]


@_rule
def _store_first(b: Builder, node: Apply, pointer: Parts, count: Parts, vector: Parts) -> Parts:
    partial.store_first(b, pointer[0], count[0], vector[0])
    return []


@_rule
def _splat(b: Builder, node: Apply, value: Parts) -> Parts:
    return [b.splat(value[0], llvm_type(node.type))]


@_rule
def _shuffle(b: Builder, node: Apply, first: Parts, second: Parts) -> Parts:
    lanes = ir.Constant(ir.VectorType(I32, len(node.detail)), [*map(I32, node.detail)])
    return [b.shuffle_vector(first[0], second[0], lanes)]


@_rule
def _lane(b: Builder, node: Apply, vector: Parts) -> Parts:
    return [b.extract_element(vector[0], I32(node.detail))]


@_rule
def _first_lane(b: Builder, node: Apply, mask: Parts) -> Parts:
    bits = b.bitcast(mask[0], ir.IntType(mask[0].type.count))
    zeros = b.intrinsic("cttz", bits, ir.IntType(1)(0))
    return [b.trunc(zeros, I64) if bits.type.width > 64 else b.zext(zeros, I64)]


@_rule
def _across_lanes(b: Builder, node: Apply, parts: Parts) -> Parts:
    (vector,), kind, result = parts, t.element_of(node.type).kind, llvm_type(node.type)
    if node.detail == "sum" and kind == "f":
        name = f"llvm.vector.reduce.fadd.{suffix(vector.type)}"
        total = b.call_named(name, result, number(result, -0.0), vector)
        total.fastmath.add("reassoc")
        return [total]
    extreme = f"f{node.detail}imum" if kind == "f" else {"i": "s"}.get(kind, "u") + node.detail
    name = {"sum": "add", "any": "or", "all": "and"}.get(node.detail, extreme)
    return [b.call_named(f"llvm.vector.reduce.{name}.{suffix(vector.type)}", result, vector)]
