"""Lowering of the statements and expressions of one function."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from llvmlite import ir

from weftline.jit import tree
from weftline.jit import types as t
from weftline.jit.lower import faults, loops, operations, outlining
from weftline.jit.lower.values import I32, I64, Builder, Parts, Value, llvm_type, number, part_types
from weftline.jit.raising import FaultSite

if TYPE_CHECKING:
    from weftline.jit.lower.module import Module


class Body:
    """Emits into one LLVM function.

    If `context` is given, the function returns a status before the parts of its result.
    """

    builder_type = Builder

    def __init__(self, module: Module, function: Any, context: Value | None) -> None:
        self.module = module
        self.builder = self.builder_type(function)
        self.context = context
        self.loops: list[loops.Targets] = []
        self.shifts: dict[tree.Index, Value] = {}  # What wraps each subscript known to be valid.
        # Inference has shown that the one assignment comes before each read, so these need no slot.
        self.assigned_once: set[tree.Local] = set()
        self._slots: dict[tree.Local, Parts] = {}
        self._bound: dict[tree.Local, Parts] = {}

    def load(self, local: tree.Local) -> Parts:
        if local in self._bound:
            return [*self._bound[local]]
        return [self.builder.load(slot) for slot in self._slot(local)]

    def bind(self, local: tree.Local, parts: Parts) -> None:
        """`store`, where this is the only value that any read can see. Less IR compiles sooner."""
        self._bound[local] = parts

    @contextlib.contextmanager
    def emitting_twice(self) -> Iterator[None]:
        """In the block one statement may give a local two values, so it needs its slot."""
        outside, self.assigned_once = self.assigned_once, set()
        yield
        self.assigned_once = outside

    def store(self, local: tree.Local, parts: Parts) -> None:
        for part, slot in zip(parts, self._slot(local), strict=True):
            self.builder.store(part, slot)

    def _slot(self, local: tree.Local) -> Parts:
        if local not in self._slots:
            self._slots[local] = [self.builder.allocate(part) for part in part_types(local.type)]
        return self._slots[local]

    def jump(self, target: Any) -> None:
        """Branch, unless the current block has already ended."""
        if not self.builder.block.is_terminated:
            self.builder.branch(target)

    def leave(self, result: Parts) -> None:
        parts = result if self.context is None else [I32(0), *result]
        if parts:
            self.builder.ret(self.builder.pack(parts))
        else:
            self.builder.ret_void()

    def fail(self) -> None:
        result = self.builder.function.function_type.return_type
        unused = result.elements[1:] if isinstance(result, ir.LiteralStructType) else ()
        self.builder.ret(self.builder.pack([I32(1), *(part(None) for part in unused)]))

    def block(self, statements: Sequence[tree.Stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, node: tree.Stmt) -> None:
        b = self.builder
        match node:
            case tree.Assign(local, value) if local in self.assigned_once:
                self.bind(local, self.parts(value))
            case tree.Assign(local, value):
                self.store(local, self.parts(value))
            case tree.Evaluate(value):
                self.parts(value)
            case tree.If(condition, body, []):
                with b.if_then(self.value(condition)):
                    self.block(body)
            case tree.If(condition, body, orelse):
                with b.if_else(self.value(condition)) as (then, otherwise):
                    with then:
                        self.block(body)
                    with otherwise:
                        self.block(orelse)
            case tree.While():
                loops.lower_while(self, node)
            case tree.For(parallel=True):
                self.parallel(node)
            case tree.For():
                loops.lower_for(self, node)
            case tree.Reduce():
                outlining.lower_reduce(self, node)
            case tree.Jump(leaves_loop, moves):
                self.block(moves)
                b.branch(self.loops[-1].after if leaves_loop else self.loops[-1].next_iteration)
            case tree.Return(value):
                self.leave(self.parts(value))
            case tree.Raise(exception, message, location):
                site = self.module.add_site(FaultSite(location, exception, message))
                faults.record_fault(b, self.context, site, I64(0), I64(0))
                self.fail()

    def parallel(self, loop: tree.For) -> None:
        outlining.lower_parallel(self, loop)

    def value(self, node: tree.Expr) -> Value:
        (only,) = self.parts(node)
        return only

    def parts(self, node: tree.Expr) -> Parts:
        match node:
            case tree.Const(type_, value):
                return [] if isinstance(type_, t.Valueless) else [number(llvm_type(type_), value)]
            case tree.Read(_, local):
                return self.load(local)
            case tree.Apply(operation="function"):
                return [self.module.function(node.detail)]
            case tree.Apply():
                return operations.apply(self.builder, node, [*map(self.parts, node.operands)])
            case tree.Let(_, local, value, body):
                self.bind(local, self.parts(value))
                return self.parts(body)
            case tree.Choice():
                return self._choice(node)
            case tree.Index():
                return [self._index(node)]
        assert isinstance(node, tree.Call)
        return self._call(node)

    def _choice(self, node: tree.Choice) -> Parts:
        b, arms = self.builder, []
        with b.if_else(self.value(node.condition)) as branches:
            for branch, value in zip(branches, (node.if_true, node.if_false), strict=True):
                with branch:
                    arms.append((self.parts(value), b.block))
        merged = [b.phi(part) for part in part_types(node.type)]
        for parts, block in arms:
            for phi, part in zip(merged, parts, strict=True):
                phi.add_incoming(part, block)
        return merged

    def _index(self, node: tree.Index) -> Value:
        b, position = self.builder, self.value(node.position)
        if node in self.shifts:
            return b.add(position, self.shifts[node])
        extent = self.value(node.extent)
        wrapped = b.add(position, loops.wrapping_shift(b, position, extent))
        with b.if_then(b.icmp_unsigned(">=", wrapped, extent), likely=False):
            site = self.module.add_site(FaultSite(node.location, IndexError, axis=node.axis))
            faults.record_fault(b, self.context, site, position, extent)
            self.fail()
        return wrapped

    def _call(self, node: tree.Call) -> Parts:
        b, callee = self.builder, self.module.function(node.function)
        arguments = [part for argument in node.arguments for part in self.parts(argument)]
        if not node.function.needs_context:
            return b.unpack(b.call(callee, arguments))
        status, *result = b.unpack(b.call(callee, [self.context, *arguments]))
        with b.if_then(b.icmp_signed("!=", status, I32(0)), likely=False):
            faults.record_call(b, self.context, self.module.add_site(FaultSite(node.location)))
            self.fail()
        return result
