"""Lowering the core for the explorer, with a call into the model at every access to memory."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from llvmlite import ir

from weftline.jit import layout, tree
from weftline.jit import types as t
from weftline.jit.errors import Location
from weftline.jit.infer.program import c_signature
from weftline.jit.lower import operations
from weftline.jit.lower.body import Body
from weftline.jit.lower.module import Module
from weftline.jit.lower.values import I1, I8, I32, I64, POINTER, Builder, Parts, Value, part_types
from weftline.jit.markers import Compilable
from weftline.tools.explore import swaps
from weftline.tools.explore.model import clock, memory, threads
from weftline.tools.explore.model import machine as m
from weftline.tools.explore.retyping import Line, SwappedProgram, Violation, is_instrumented

_RELEASING = ("release", "acq_rel", "seq_cst")
_ORDER_COMPARISONS = ("lt", "le", "gt", "ge")


class Place(NamedTuple):
    """What the number of a site stands for."""

    location: Location
    remark: str = ""  # What is wrong, at a site that stops the search.


class Lowered(NamedTuple):
    text: str
    places: list[Place | None]  # Site 0 is a thread's start and end.


def lower(exports: Mapping[str, Compilable], changes: Mapping[object, Compilable]) -> Lowered:
    module = _InstrumentedModule(SwappedProgram({**swaps.STAND_INS, **changes}, swaps.CONSTANTS))
    for symbol, function in exports.items():
        module.export(symbol, module.typed(function))
    return Lowered(module.finish(), [*module.places])


class _InstrumentedModule(Module):
    def __init__(self, program: SwappedProgram) -> None:
        super().__init__(inline_all=False)
        self._program = program
        self._typed: dict[Compilable, tree.Function] = {}
        self.places: dict[Place | None, int] = {None: 0}
        storage = ir.ArrayType(I8, layout.sizeof(m.Machine))
        self.machine = ir.GlobalVariable(self._module, storage, "machine")
        self.machine.initializer, self.machine.align = storage(None), 64
        self.machine.linkage = "internal"

    def typed(self, function: Compilable) -> tree.Function:
        if function not in self._typed:
            source = function._source
            self._typed[function] = self._program.c_function(source, c_signature(source))
        return self._typed[function]

    def site(self, place: Place) -> int:
        if len(self.places) == m.MAX_SITES:
            raise OverflowError(f"the explorer can tell only {m.MAX_SITES} lines apart")
        return self.places.setdefault(place, len(self.places))

    def finish(self) -> str:
        """Nothing else is inlined, so a frame of the core dies when its function returns."""
        for tiny in (m.the_machine, memory.note_place):
            self.function(self.typed(tiny)).attributes.add("alwaysinline")
        return str(self._module)

    def _define(self, function: Value, typed: tree.Function) -> None:
        if typed is self.typed(m.the_machine):
            b = Builder(function)
            b.ret(b.offset(self.machine, 0))
        elif typed is self.typed(m.switch):
            _define_switch(function)
        else:
            super()._define(function, typed)

    @contextlib.contextmanager
    def defining(self, function: Value, context: Value | None) -> Iterator[Body]:
        yield _InstrumentedBody(self, function, context)
        for block in function.blocks:
            if not block.is_terminated:
                ir.IRBuilder(block).unreachable()


def _define_switch(function: Value) -> None:
    """Unlike `swapcontext`, this makes no system call and saves no register that is dead."""
    (saved, resumed), b = function.args, Builder(function)
    frame = b.call_named("llvm.frameaddress.p0", POINTER, I32(0))
    b.put(frame, b.field(saved, m.Context, "frame_pointer"))
    b.put(b.call_named("llvm.stacksave.p0", POINTER), b.field(saved, m.Context, "stack_pointer"))
    with b.if_then(b.icmp_signed("==", b.call_named("llvm.eh.sjlj.setjmp", I32, saved), I32(0))):
        b.call_named("llvm.eh.sjlj.longjmp", ir.VoidType(), resumed)
        b.unreachable()
    b.ret_void()
    function.attributes.add("noredzone")  # A snapshot holds nothing below the stack pointer.


class _InstrumentedBody(Body):
    """Until it meets a `Line`, which the model's functions lack, it is an ordinary `Body`."""

    module: _InstrumentedModule

    def __init__(self, module: _InstrumentedModule, function: Any, context: Value | None) -> None:
        super().__init__(module, function, context)
        self._line: Location | None = None
        self._comparisons = 0  # Of which the node being lowered is an operand.

    def _statement(self, node: tree.Stmt) -> None:
        b = self.builder
        if isinstance(node, Line):
            self._line = node.location
            reached = b.field(self.module.machine, m.Machine, "reached")
            b.put(I8(1), b.offset(reached, self.module.site(Place(node.location))))
        elif isinstance(node, Violation):
            self._stop(m.BROKEN_INVARIANT, node.message)
        else:
            super()._statement(node)

    def parts(self, node: tree.Expr) -> Parts:
        if self._line is None:
            return super().parts(node)
        match node:
            case tree.Apply(operation="load" | "store" | "atomic"):
                return self._access(node)
            case tree.Apply(type_, "call_pointer", (tree.Apply(operation="extern") as callee, *_)):
                self._stop(m.UNMODELLED_CALL, callee.detail)
                return [ir.Constant(part, None) for part in part_types(type_)]
            case tree.Apply(operation="call_pointer"):
                operands = [*map(self.parts, node.operands)]
                self._hook(memory.before_call, *self._place(), *operands[0])
                return operations.apply(self.builder, node, operands)
            case tree.Apply(operation=operation) if operation in _ORDER_COMPARISONS:
                self._comparisons += 1
                result = super().parts(node)
                self._comparisons -= 1
                return result
            case tree.Call(_, callee, arguments) if not is_instrumented(callee):
                if self._comparisons and callee is self.module.typed(clock.now):
                    callee = self.module.typed(clock.now_for_comparing)
                passed = [part for argument in arguments for part in self.parts(argument)]
                self._hook(memory.note_place, *self._place())
                return self.builder.unpack(self.builder.call(self.module.function(callee), passed))
        return super().parts(node)

    def _access(self, node: tree.Apply) -> Parts:
        operands = [*map(self.parts, node.operands)]
        if node.operation != "atomic":
            writes = node.operation == "store"
            size, _ = layout.measure(node.operands[0].type if writes else node.type)
            self._hook(memory.before_plain, *self._place(), *operands[-1], I64(size), I1(writes))
            return operations.apply(self.builder, node, operands)
        cell, (method, ordering) = node.operands[0].type, node.detail
        assert isinstance(cell, t.Pointer)
        size, _ = layout.measure(cell.target)
        self._hook(memory.before_atomic, *self._place(), *operands[0], I64(size))
        result = operations.apply(self.builder, node, operands)
        if method != "load":
            self._hook(memory.after_atomic, *operands[0], I1(ordering in _RELEASING))
        return result

    def _stop(self, verdict: int, remark: str) -> None:
        self._hook(memory.note_place, *self._place(remark))
        self._hook(threads.stop, I64(verdict))

    def _place(self, remark: str = "") -> Parts:
        assert self._line is not None
        floor = self.builder.ptrtoint(self.builder.call_named("llvm.stacksave.p0", POINTER), I64)
        return [I64(self.module.site(Place(self._line, remark))), floor]

    def _hook(self, hook: Compilable, *arguments: Value) -> None:
        self.builder.call(self.module.function(self.module.typed(hook)), arguments)
