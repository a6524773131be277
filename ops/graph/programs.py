"""A graph, optimised once and ready to be pushed again and again."""

from __future__ import annotations

import collections
import copy
import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from weftline.engine import hooks
from weftline.ops import compiled, contexts, loans, mapping
from weftline.ops.exchange import variables_of
from weftline.ops.graph import bundling, fusion, placing, pruning
from weftline.ops.graph.listings import Instruction, as_function
from weftline.ops.graph.nodes import Buffer, Node, Operand, Ref, buffers_of, changed_by, given_to
from weftline.ops.graph.tracing import Trace
from weftline.ops.layouts import Layout
from weftline.ops.steps import Runner

if TYPE_CHECKING:
    from weftline.ops.ndarray import NDArray

_MOST_BACKWARD_PROGRAMS = 16  # For one trace. Each serves one choice among its outputs.
_NUMPY_HOLDERS = {np.ndarray, loans.Returned}  # Two of these may have the same variables.


class Graph(NamedTuple):
    nodes: Sequence[Node]
    inputs: Sequence[Buffer]
    outputs: Sequence[Ref]

    def program(self) -> Program:
        nodes = [*map(copy.copy, self.nodes)]  # The passes change them.
        outputs = set(buffers_of(self.outputs))
        for improve in (
            pruning.without_dead,
            pruning.without_repeats,
            fusion.fused,
            placing.placed,
        ):
            nodes = improve(nodes, outputs)
        return (BundledProgram if bundling.may_pay(nodes) else Program)(self._replace(nodes=nodes))


class Program:
    """Each array is dropped once its last use is pushed, so the pool gets it back at once."""

    def __init__(self, graph: Graph) -> None:
        self._start: list[Any] = [None] * len(graph.inputs)
        self._slots = {buffer.whole: at for at, buffer in enumerate(graph.inputs)}
        self._instructions: list[Instruction] = []
        given, changed = given_to(graph.nodes, graph.outputs), changed_by(graph.nodes)
        for buffer in given:
            if buffer.whole not in self._slots:
                self._slots[buffer.whole] = self._new_slot(buffer.captured)
        self._given = [self._slots[each.whole] for each in given]
        self._changed = [self._slots[each.whole] for each in given if each in changed]
        for node in graph.nodes:
            operands = [*node.inputs, node.result] if node.work.has_out else node.inputs
            run = dataclasses.replace(node.work, name=node.label).step().run
            self._slots[node.result] = self._emit(run, *map(self._slot_of, operands))
        outputs = [*map(self._view, graph.outputs)]
        self._push_all = as_function(self._instructions, self._start, len(graph.inputs), outputs)
        del self._slots, self._instructions

    def run(self, arrays: Sequence[NDArray]) -> list[NDArray]:
        """The caller vouches for their layouts."""
        return self._push_all(*arrays)

    def changes_an_alias(self, arrays: Sequence[NDArray]) -> bool:
        """Whether it would write to memory that it knows under two names, and takes for two."""
        if not self._changed:
            return False
        slots = [*arrays, *self._start[len(arrays) :]]
        holders = [slots[at]._holder for at in self._given]
        if _NUMPY_HOLDERS.isdisjoint(map(type, holders)) and len(set(holders)) == len(holders):
            return False
        counts = collections.Counter(x for at in self._given for x in variables_of(slots[at]))
        return any(counts[each] > 1 for at in self._changed for each in variables_of(slots[at]))

    def _slot_of(self, operand: Operand) -> int:
        if not isinstance(operand, Ref):
            return self._new_slot(operand)
        if operand not in self._slots:
            self._slots[operand] = self._view(operand)
        return self._slots[operand]

    def _view(self, ref: Ref) -> int:
        view = functools.partial(compiled.view, ref.layout, ref.offset)
        return self._emit(view, self._slots[ref.buffer.whole])

    def _emit(self, run: Runner, *operands: int) -> int:
        self._instructions.append(Instruction(run, operands, result := self._new_slot(None)))
        return result

    def _new_slot(self, value: object) -> int:
        self._start.append(value)
        return len(self._start) - 1


class BundledProgram(Program):
    """It pushes one operator, except where each must be seen: in a trace, or in a capture."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._whole: Program | None = None
        with Trace() as trace:  # This turns each node into the very pushes that it makes.
            arrays = [trace.input(each.layout) for each in graph.inputs]
            outputs = [*map(trace.ref, super().run(arrays))]
        first, last = graph.nodes[0].label, graph.nodes[-1].label
        label = hooks.Label(f"{first.partition('+')[0]}..{last.rpartition('+')[2]}", like=first)
        if (nodes := bundling.bundled(trace.cut(), outputs, label)) is not None:
            self._whole = Program(Graph(nodes, [trace.ref(x).buffer for x in arrays], outputs))

    def run(self, arrays: Sequence[NDArray]) -> list[NDArray]:
        if self._whole is None or contexts.tracing.get() or hooks.capturing() is not None:
            return super().run(arrays)
        return self._whole.run(arrays)


class Passes:
    """The two halves of one trace. The forward one keeps just what the backward one reads."""

    def __init__(self, forward: Graph, backward: Graph) -> None:
        nodes = pruning.without_dead(backward.nodes, set(buffers_of(backward.outputs)))
        heads, changed = set(backward.inputs), changed_by(nodes)
        kept = [x for x in given_to(nodes, backward.outputs) if x not in heads]
        outputs = [*forward.outputs, *(each.whole for each in kept)]
        self.forward = forward._replace(outputs=outputs).program()
        self._backward_for = functools.lru_cache(_MOST_BACKWARD_PROGRAMS)(
            functools.partial(_backward_program, backward._replace(nodes=nodes), kept)
        )
        self._backward_for((True,) * len(heads))  # So that it is compiled with the forward one.
        self._head_layouts = [each.layout for each in backward.inputs]
        self._count = len(forward.outputs)
        self._is_guarded = [each not in changed for each in kept]

    def split(self, results: list[NDArray]) -> tuple[list[NDArray], list[NDArray]]:
        """The forward pass's outputs, and what it kept."""
        return results[: self._count], results[self._count :]

    def guarded(self, kept: Sequence[NDArray]) -> list[NDArray]:
        """Those that must not change before the backward pass."""
        return [x for x, is_guarded in zip(kept, self._is_guarded, strict=True) if is_guarded]

    def backward(self, heads: Sequence[NDArray | None], kept: Sequence[NDArray]) -> list[NDArray]:
        """A head is None if no gradient has reached its output."""
        program = self._backward_for(tuple([head is not None for head in heads]))
        pairs = zip(heads, self._head_layouts, strict=True)
        given = [_laid_out(head, layout) for head, layout in pairs if head is not None]
        if program.changes_an_alias([*given, *kept]):  # A head may be a gradient that it writes.
            given = [mapping.cached_copy_step(x._layout, x._layout).run(x) for x in given]
        return program.run([*given, *kept])


def _backward_program(whole: Graph, kept: Sequence[Buffer], is_reached: Sequence[bool]) -> Program:
    reached = [*itertools.compress(whole.inputs, is_reached)]
    nodes = pruning.without_unreached(whole.nodes, whole.inputs, set(reached))
    return Graph(nodes, [*reached, *kept], whole.outputs).program()


def head_layout(output: NDArray) -> Layout:
    """For the gradient of an output, as `ones_like` gives it."""
    return mapping.result_layout([output._layout], output._layout.native_dtype)


def _laid_out(array: NDArray, layout: Layout) -> NDArray:
    if array._layout.arrangement == layout.arrangement:
        return compiled.view(layout, 0, array)  # type: ignore[no-any-return]
    return mapping.cached_copy_step(array._layout, layout).run(array)
