"""Lowering of the host's part of a GPU kernel, which launches its grids. See `gpus.py`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from weftline.jit import abi, gpus, layout, tree
from weftline.jit import types as t
from weftline.jit.analysis.bounds import guards_of
from weftline.jit.analysis.parallel import ParallelPlan, plan_of
from weftline.jit.errors import CompileError, Location
from weftline.jit.infer.program import Program
from weftline.jit.lower import loops, numbers, outlining
from weftline.jit.lower.body import Body
from weftline.jit.lower.grids import GridModule, Thread, refuse_partial_access
from weftline.jit.lower.module import Module
from weftline.jit.lower.values import (
    I1,
    I32,
    I64,
    POINTER,
    Parts,
    Value,
    llvm_type,
    number,
    part_types,
)


class _LaunchingBody(Body):
    module: LaunchingModule

    def parallel(self, loop: tree.For) -> None:
        b, plan = self.builder, plan_of(loop)
        values, count = loops.evaluate_range(self, loop)
        captured = [*values, *(part for local in plan.captured for part in self.load(local))]
        may_fail = _may_fail(loop.body)
        with self.module.grids.entry(loop.location, _types_of(captured), may_fail) as thread:
            _run_share(thread, loop, plan)
        most = gpus.REDUCING_THREADS if plan.reductions else 2**30 * gpus.BLOCK
        threads = b.intrinsic("umin", count, I64(most))
        with b.if_then(b.icmp_signed(">", count, I64(0))):
            is_unsure = self._may_leave_bounds(loop, values, count) if may_fail else I1(0)
            words = b.mul(threads, I64(len(plan.reductions)))
            results = self.launch(loop.location, [count, *captured], threads, is_unsure, words)
            for at, (local, operation) in enumerate(plan.reductions.items()):
                with loops.counting(b, I64(0), threads) as each:
                    place = _result_at(b, results, at, threads, each.value)
                    operands = *self.load(local), b.fetch(place, llvm_type(local.type))
                    self.store(local, [numbers.apply(b, operation, local.type, *operands)])
        self.block(loop.orelse)

    def launch(
        self, place: Location, parts: Parts, threads: Value, may_fail: Value, result_words: Value
    ) -> Value:
        """The entry that was defined last. Gives the address of its results."""
        b, count, index = self.builder, 2 + len(parts), self.module.grids.count - 1
        if count > gpus.MOST_PARAMETERS:
            raise CompileError("this loop uses more variables than a GPU can be given", place)
        parameters = b.allocate_bytes(count * t.WORD, t.WORD, zeroed=True)
        b.put_words(parts, b.offset(parameters, 2 * t.WORD))
        launch = b.allocate_bytes(*layout.measure(t.Embedded(gpus.Launch)))
        fields = {
            "number": I64(index),
            "name": self.value(tree.Apply(t.Pointer(t.NONE), "text", (), f"loop{index}")),
            "parameters": parameters,
            "parameter_count": I64(count),
            "threads": threads,
            "may_fail": may_fail,
            "result_words": result_words,
        }
        for name, value in fields.items():
            b.put(value, b.field(launch, gpus.Launch, name))
        program = b.fetch(self.module.program, POINTER)
        status = b.call_pointer(self._service("launch"), I32, program, launch, self.context)
        with b.if_then(b.icmp_signed("!=", status, I32(0)), likely=False):
            self.fail()
        return b.fetch(b.field(launch, gpus.Launch, "results"), POINTER)

    def parts(self, node: tree.Expr) -> Parts:
        refuse_partial_access(node, self.module.place)
        match node if self.module.has_arrays else None:
            case tree.Apply(operation="load", operands=(pointer,)):
                copy = self.builder.allocate_bytes(*layout.measure(node.type), zeroed=True)
                self._copy("download", copy, self.value(pointer), node.type)
                return [self.builder.fetch(copy, llvm_type(node.type))]
            case tree.Apply(operation="store", operands=(value, pointer)):
                copy = self.builder.allocate_bytes(*layout.measure(value.type))
                self.builder.put(self.value(value), copy)
                self._copy("upload", self.value(pointer), copy, value.type)
                return []
            case tree.Apply(operation="local" | "stack"):
                reason = "on a GPU, a kernel that has a prange can make local arrays only inside it"
                raise CompileError(reason, self.module.place)
        return super().parts(node)

    def _gpu(self) -> Value:
        b = self.builder
        return b.fetch(b.field(b.fetch(self.module.program, POINTER), gpus.Program, "gpu"), POINTER)

    def _service(self, name: str) -> Value:
        return self.builder.fetch(self.builder.field(self._gpu(), gpus.Gpu, name), POINTER)

    def _copy(self, direction: str, target: Value, source: Value, type_: t.Type) -> None:
        b, size = self.builder, I64(layout.measure(type_)[0])
        status = b.call_pointer(self._service(direction), I32, self._gpu(), target, source, size)
        if self.context is not None:  # Otherwise it has no subscript, so it is soon over anyway.
            with b.if_then(b.icmp_signed("!=", status, I32(0)), likely=False):
                self.fail()

    def _may_leave_bounds(self, loop: tree.For, values: loops.Range, count: Value) -> Value:
        """If every subscript can be checked here, nothing need wait to hear how the loop went."""
        b, guards = self.builder, guards_of(loop)
        guarded = {guard.subscript for guard in guards}
        if any(_fails(node) and node not in guarded for node in tree.walk(loop.body)):
            return I1(1)
        loops.set_counter(self, loop, values, I64(0))
        safe = count
        for guard in guards:
            safe = b.intrinsic("umin", safe, loops.evaluate_guard(self, guard)[0])
        return b.icmp_unsigned("<", safe, count)


class LaunchingModule(Module):
    body_type = _LaunchingBody
    _may_stream = False
    has_arrays: bool  # Then all memory that the kernel reaches is the card's.
    place: Location

    def __init__(self, program: Program) -> None:
        super().__init__(inline_all=True)
        self.grids = GridModule(program, self.sites)
        self.program = ir.GlobalVariable(self._module, POINTER, gpus.PROGRAM)
        self.program.initializer, self.program.type = POINTER(None), POINTER

    def finish_grids(self) -> gpus.Grids:
        return gpus.Grids(self.grids.finish(), self.grids.count)

    def add_kernel_entry(self, symbol: str, kernel: tree.Function) -> None:
        self.place = kernel.location
        self.has_arrays = any(isinstance(each.type, t.Array) for each in kernel.parameters)
        if not self.has_arrays or _has_prange(kernel):
            return super().add_kernel_entry(symbol, kernel)
        entry = ir.Function(self._module, ir.FunctionType(I32, [POINTER, POINTER]), symbol)
        frame, context = entry.args
        taken = part_types(t.Tuple(tuple(each.type for each in kernel.parameters)))
        with self.grids.entry(kernel.location, taken, kernel.needs_context) as thread:
            _run_whole(thread, kernel)
        with self.defining(entry, context) as body:
            assert isinstance(body, _LaunchingBody)
            b, given = body.builder, part_types(kernel.result)
            parts, may_fail = [I64(1), *b.fetch_words(frame, taken)], I1(kernel.needs_context)
            results = body.launch(kernel.location, parts, I64(1), may_fail, I64(len(given)))
            b.put_words(b.fetch_words(results, given), b.field(context, abi.Context, "results"))
            body.leave([])


def _run_share(thread: Thread, loop: tree.For, plan: ParallelPlan) -> None:
    body, b, (start, step, *rest) = thread.body, thread.body.builder, thread.captured
    for local in plan.captured:
        body.bind(local, outlining.take(rest, len(part_types(local.type))))
    for local, operation in plan.reductions.items():
        body.store(local, [number(llvm_type(local.type), outlining.identity_of(local, operation))])
    with loops.counting(b, thread.number, thread.count) as k:
        k.stride = thread.total
        b.put(k.value, thread.progress)
        loops.run_iteration(body, loop, loops.Range(start, step), k.value, after=None)
    for at, local in enumerate(plan.reductions):
        b.put(body.load(local)[0], _result_at(b, thread.results, at, thread.total, thread.number))


def _run_whole(thread: Thread, kernel: tree.Function) -> None:
    body, b = thread.body, thread.body.builder
    context = [body.context] * kernel.needs_context
    results = b.unpack(b.call(body.module.function(kernel), [*context, *thread.captured]))
    if kernel.needs_context:
        with b.if_then(b.icmp_signed("!=", results.pop(0), I32(0)), likely=False):
            body.fail()
    b.put_words(results, thread.results)


def _result_at(b: Any, results: Value, reduction: int, threads: Value, thread: Value) -> Value:
    return b.offset(results, b.mul(b.add(b.mul(I64(reduction), threads), thread), I64(t.WORD)))


def _types_of(parts: Parts) -> list[Any]:
    return [POINTER if isinstance(x.type, ir.PointerType) else x.type for x in parts]


def _fails(node: tree.Node) -> bool:
    is_call = isinstance(node, tree.Call) and _may_fail(node.function.body)
    return is_call or isinstance(node, tree.Index | tree.Raise)


def _may_fail(block: Sequence[tree.Stmt]) -> bool:
    return any(map(_fails, tree.walk(block)))


def _has_prange(function: tree.Function) -> bool:
    return any(
        (isinstance(node, tree.For) and node.parallel)
        or (isinstance(node, tree.Call) and _has_prange(node.function))
        for node in tree.walk(function.body)
    )
