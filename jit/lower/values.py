"""How values are represented in LLVM IR, and how they are loaded and stored.

A value is a flat list of parts. A scalar, vector or pointer has one, None has none, a tuple has
those of its items, and an array has its data pointer, then its lengths, then its byte strides.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from llvmlite import ir

from weftline.jit import layout
from weftline.jit import types as t

Value: TypeAlias = Any  # llvmlite carries no annotations.
Parts: TypeAlias = list[Value]

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
POINTER = ir.PointerType()


def part_types(type_: t.Type) -> list[Any]:
    match type_:
        case t.Scalar("b"):
            return [I1]
        case t.Scalar("f", size):
            return [ir.FloatType() if size == 4 else ir.DoubleType()]
        case t.Scalar(_, size):
            return [ir.IntType(8 * size)]
        case t.Vector(element, lanes):
            return [ir.VectorType(llvm_type(element), lanes)]
        case t.Array(ndim=ndim):
            return [POINTER, *[I64] * 2 * ndim]
        case t.Tuple(items):
            return [part for item in items for part in part_types(item)]
        case t.Address():
            return [POINTER]
    return []


def llvm_type(type_: t.Type) -> Any:
    (only,) = part_types(type_)
    return only


def packed_type(parts: Sequence[Any]) -> Any:
    """The type in which a function returns these parts."""
    if len(parts) > 1:
        return ir.LiteralStructType(parts)
    return parts[0] if parts else ir.VoidType()


def widening_of(type_: t.Type) -> str | None:
    """C passes a narrow integer in a whole register, and may rely on the rest of it."""
    if isinstance(type_, t.Scalar) and type_.size < 4:
        return "signext" if type_.kind == "i" else "zeroext"
    return None


def suffix(type_: Any) -> str:
    """How a type is spelled in the name of an overloaded intrinsic."""
    if isinstance(type_, ir.VectorType):
        return f"v{type_.count}{suffix(type_.element)}"
    return "p0" if isinstance(type_, ir.PointerType) else str(type_.intrinsic_name)


def like(shape: Any, element: Any) -> Any:
    """`element`, or a vector of it with as many lanes as `shape`."""
    return ir.VectorType(element, shape.count) if isinstance(shape, ir.VectorType) else element


def number(type_: Any, value: float) -> Value:
    if isinstance(type_, ir.VectorType):
        return _repeated(number(type_.element, value), type_)
    return ir.Constant(type_, int(value) if isinstance(type_, ir.IntType) else float(value))


def _repeated(constant: Value, type_: Any) -> Value:
    """In LLVM's short spelling. llvmlite would write out each lane."""
    vector = ir.FormattedConstant(constant.type, f"splat ({constant})")
    vector.type = type_
    return vector


def known(value: Value) -> int | None:
    """An integer's value, if it is a constant."""
    is_number = type(value) is ir.Constant and isinstance(value.type, ir.IntType)
    return value.constant if is_number and isinstance(value.constant, int) else None


class Builder(ir.IRBuilder):  # type: ignore[misc]
    """llvmlite's builder, with the idioms that every rule needs.

    It leaves out arithmetic that changes nothing, since each instruction costs time to compile.
    """

    def __init__(self, function: Any) -> None:
        self._allocations = ir.IRBuilder(function.append_basic_block("allocations"))
        start = function.append_basic_block("start")
        self._allocations.position_before(self._allocations.branch(start))
        super().__init__(start)

    def add(self, left: Value, right: Value, name: str = "", flags: Sequence[str] = ()) -> Value:
        if known(left) == 0 or known(right) == 0:
            return right if known(left) == 0 else left
        return super().add(left, right, name, flags)

    def mul(self, left: Value, right: Value, name: str = "", flags: Sequence[str] = ()) -> Value:
        if known(left) == 0 or known(right) == 1:
            return left
        return right if known(left) == 1 else super().mul(left, right, name, flags)

    def splat(self, value: Value, type_: Any) -> Value:
        if type(value) is ir.Constant:
            return _repeated(value, type_)
        unset, first = type_(ir.Undefined), like(type_, I32)([I32(0)] * type_.count)
        return self.shuffle_vector(self.insert_element(unset, value, I32(0)), unset, first)

    def allocate(self, type_: Any, alignment: int | None = None) -> Value:
        """Stack space in the entry block, where LLVM can promote it to registers."""
        slot = self._allocations.alloca(type_)
        slot.align, slot.type = alignment, POINTER
        return slot

    def allocate_bytes(self, size: int, alignment: int, *, zeroed: bool = False) -> Value:
        slot = self.allocate(ir.ArrayType(I8, size), alignment)
        if zeroed:
            self.call_named("llvm.memset.p0.i64", ir.VoidType(), slot, I8(0), I64(size), I1(0))
        return slot

    def declare(self, name: str, result: Any, parameters: Sequence[Any]) -> Value:
        if name not in self.module.globals:
            ir.Function(self.module, ir.FunctionType(result, parameters), name)
        return self.module.globals[name]

    def call_named(self, name: str, result: Any, *arguments: Value) -> Value:
        return self.call(self.declare(name, result, [x.type for x in arguments]), arguments)

    def intrinsic(self, name: str, *arguments: Value) -> Value:
        """Call an intrinsic that is overloaded on, and returns, its first argument's type."""
        type_ = arguments[0].type
        return self.call_named(f"llvm.{name}.{suffix(type_)}", type_, *arguments)

    def call_pointer(self, pointer: Value, result: Any, *arguments: Value) -> Value:
        # llvmlite reads the callee's type from an attribute that opaque pointers lack.
        callee = ir.FormattedConstant(POINTER, pointer.get_reference())
        callee.function_type = ir.FunctionType(result, [x.type for x in arguments])
        return self.call(callee, arguments)

    def offset(self, pointer: Value, distance: Value | int) -> Value:
        distance = I64(distance) if isinstance(distance, int) else distance
        if known(distance) == 0 and pointer.type is POINTER:
            return pointer
        moved = self.gep(pointer, [distance], source_etype=I8)
        moved.type = POINTER
        return moved

    def field(self, pointer: Value, struct: type, name: str) -> Value:
        return self.offset(pointer, layout.layout_of(struct).fields[name].offset)

    def pack(self, parts: Parts) -> Value:
        if len(parts) == 1:
            return parts[0]
        packed = ir.Constant(packed_type([part.type for part in parts]), ir.Undefined)
        for position, part in enumerate(parts):
            packed = self.insert_value(packed, part, position)
        return packed

    def unpack(self, packed: Value) -> Parts:
        if isinstance(packed.type, ir.LiteralStructType):
            return [self.extract_value(packed, at) for at in range(len(packed.type.elements))]
        return [] if isinstance(packed.type, ir.VoidType) else [packed]

    def fetch(self, pointer: Value, type_: Any, *, swapped: bool = False) -> Value:
        """A bool is a byte in memory, and true unless it is zero."""
        if type_ == like(type_, I1):
            stored = self.load(pointer, typ=like(type_, I8))
            stored.align = 1
            return self.icmp_unsigned("!=", stored, number(stored.type, 0))
        value = self.load(pointer, typ=type_, align=self.alignment_of(type_))
        return self._swap_bytes(value) if swapped else value

    def put(self, value: Value, pointer: Value, *, swapped: bool = False) -> None:
        if value.type == like(value.type, I1):
            value = self.zext(value, like(value.type, I8))
        self.store(
            self._swap_bytes(value) if swapped else value, pointer, self.alignment_of(value.type)
        )

    def alignment_of(self, type_: Any) -> int:
        """What a load or store may count on. NumPy's arrays can lie anywhere."""
        return 1

    def fetch_words(self, pointer: Value, types: Sequence[Any]) -> Parts:
        """Load parts that each have a word to themselves, as in a kernel's frame."""
        return [self.fetch(self.offset(pointer, t.WORD * at), x) for at, x in enumerate(types)]

    def put_words(self, parts: Parts, pointer: Value) -> None:
        for position, part in enumerate(parts):
            self.put(part, self.offset(pointer, t.WORD * position))

    def _swap_bytes(self, value: Value) -> Value:
        bits = ir.IntType(int(suffix(value.type)[1:]))
        return self.bitcast(self.intrinsic("bswap", self.bitcast(value, bits)), value.type)
