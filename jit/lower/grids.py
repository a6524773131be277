"""Lowering of the code that runs on a GPU. `gpus.py` describes its entries."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from weftline.jit import abi, gpus, layout, tree
from weftline.jit import types as t
from weftline.jit.errors import CompileError, Location
from weftline.jit.infer.program import Program
from weftline.jit.lower import loops
from weftline.jit.lower.body import Body
from weftline.jit.lower.module import Module
from weftline.jit.lower.values import I32, I64, POINTER, Builder, Parts, Value, suffix
from weftline.jit.raising import FaultSite
from weftline.jit.vectormath import substitutes

# Any other that LLVM cannot turn into PTX would end the process, with no exception.
_INTRINSICS = {"ceil", "copysign", "ctlz", "fabs", "floor", "fma", "fmuladd", "rint", "roundeven"}
_INTRINSICS |= {"sqrt", "trunc"}
_HOST_ONLY = {"extern", "call_pointer", "function", "spin_hint"}


class _AlignedBuilder(Builder):
    def alignment_of(self, type_: Any) -> int:
        """An access that might be unaligned would be made a byte at a time."""
        element = type_.element if isinstance(type_, ir.VectorType) else type_
        return t.WORD if isinstance(element, ir.PointerType) else int(suffix(element)[1:]) // 8


class _GridBody(Body):
    builder_type = _AlignedBuilder
    module: GridModule

    def parallel(self, loop: tree.For) -> None:
        """One inside another is the thread's own."""
        loops.lower_for(self, loop)

    def parts(self, node: tree.Expr) -> Parts:
        if not isinstance(node, tree.Apply):
            return super().parts(node)
        if node.operation == "prefetch":
            return []
        if node.operation in _HOST_ONLY:
            raise CompileError("a C function cannot be called on a GPU", self.module.place)
        refuse_partial_access(node, self.module.place)
        name = _library_function(node)
        return super().parts(node if name is None else self.module.substitute(name, node))


def refuse_partial_access(node: tree.Expr, place: Location) -> None:
    if isinstance(node, tree.Apply) and node.operation in ("load_first", "store_first"):
        raise CompileError(f"this code needs {node.operation}(), which a GPU kernel lacks", place)


def _library_function(node: tree.Apply) -> str | None:
    """What the C library would compute for this node."""
    if node.operation == "libm" or (
        node.operation == "intrinsic" and node.detail not in _INTRINSICS
    ):
        return str(node.detail)
    return node.operation if node.operation in ("frexp", "pow") else None


class Thread(NamedTuple):
    """What the body of an entry has to work with."""

    body: Body
    number: Value
    total: Value  # Of threads that have an iteration.
    count: Value
    results: Value
    captured: Parts
    progress: Value  # Where to keep the number of the iteration, for a report.


class GridModule(Module):
    body_type = _GridBody
    place: Location  # Of the loop that is being lowered.

    def __init__(self, program: Program, sites: list[FaultSite]) -> None:
        super().__init__(inline_all=True)
        self._program, self.sites, self.only_streams, self.count = program, sites, False, 0

    def _add_target_attributes(self, function: Value) -> None:
        function.attributes.add("alwaysinline")  # A call would put its arguments in slow memory.

    def substitute(self, name: str, node: tree.Apply) -> tree.Expr:
        helper = substitutes.BY_NAME.get(name)
        if helper is None or isinstance(node.type, t.Vector):
            raise CompileError(f"this loop needs {name}(), which a GPU kernel lacks", self.place)
        typed = self._program.specialise(helper._source, [_strong(x.type) for x in node.operands])
        assert not typed.needs_context  # It is too late to learn that this loop may fail.
        return tree.Call(node.type, typed, node.operands, self.place)

    @contextlib.contextmanager
    def entry(self, place: Location, captured: Sequence[Any], may_fail: bool) -> Iterator[Thread]:
        """Define the next one. `captured` has the types of its last parameters."""
        self.place, self.count = place, self.count + 1
        words = [POINTER, I64, *(POINTER if x == POINTER else I64 for x in captured)]
        inner = self.new_function(place.function, ir.FunctionType(I32, [POINTER] * 2 + words))
        context, progress, results, count, *rest = inner.args
        with self.defining(inner, context) as body:
            b = body.builder
            size, place_in_block, block, blocks = (
                b.zext(b.call_named(f"llvm.nvvm.read.ptx.sreg.{name}.x", I32), I64)
                for name in ("ntid", "tid", "ctaid", "nctaid")
            )
            number = b.add(b.mul(block, size), place_in_block)
            with b.if_then(b.icmp_signed("<", number, count)):
                total = b.intrinsic("umin", b.mul(blocks, size), count)
                parts = [_from_word(b, *pair) for pair in zip(rest, captured, strict=True)]
                yield Thread(body, number, total, count, results, parts, progress)
            body.leave([])
        self._wrap(inner, words, may_fail)

    def _wrap(self, inner: Value, words: list[Any], may_fail: bool) -> None:
        signature = ir.FunctionType(ir.VoidType(), [POINTER, *words])
        entry = ir.Function(self._module, signature, f"loop{self.count - 1}")
        entry.calling_convention = "ptx_kernel"
        (report, *rest), b = entry.args, _AlignedBuilder(entry)
        context, progress = (
            b.allocate_bytes(*layout.measure(t.Embedded(abi.Context))),
            b.allocate(I64),
        )
        b.put(I64(0), progress)
        status = b.call(inner, [context, progress, *rest])
        if may_fail:
            with b.if_then(b.icmp_signed("!=", status, I32(0)), likely=False):
                _publish(b, report, b.field(context, abi.Context, "fault"), b.fetch(progress, I64))
        b.ret_void()


def _publish(b: Builder, report: Value, fault: Value, iteration: Value) -> None:
    rank = b.shl(b.intrinsic("umin", iteration, I64(2**47)), I64(gpus.REPORT_SHIFT))
    with loops.counting(b, I64(0), I64(gpus.REPORT_WORDS)) as k:
        piece = b.fetch(b.offset(fault, b.mul(k.value, I64(2))), ir.IntType(16))
        word = b.offset(report, b.mul(k.value, I64(t.WORD)))
        b.atomic_rmw("umin", word, b.or_(rank, b.zext(piece, I64)), "monotonic")


def _from_word(b: Builder, word: Value, type_: Any) -> Value:
    if type_ in (POINTER, I64):
        return word
    bits = b.trunc(word, ir.IntType(int(suffix(type_)[1:])))
    return b.bitcast(bits, type_)


def _strong(type_: t.Type) -> t.Type:
    return t.FLOAT64 if type_ == t.PY_FLOAT else type_
