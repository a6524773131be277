"""Merging elementwise nodes into the loop of the node that reads their results.

The pass goes backwards. A node joins a group if every reader of its result is in that group, and
each turn of the group's loop wants one element of that result, which no other turn wants.
"""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Sequence, Set

from weftline.engine import hooks
from weftline.ops import tiling
from weftline.ops.core.state import MOST_OPERANDS
from weftline.ops.exchange import layout_of
from weftline.ops.folding import frames
from weftline.ops.folding.fused import MappedReduction
from weftline.ops.folding.planning import Reduction
from weftline.ops.graph import bodies
from weftline.ops.graph.nodes import Buffer, Node, Operand, Ref, buffers_of, changed_by
from weftline.ops.layouts import Layout, Shape
from weftline.ops.mapping import Formula, Mapping, same
from weftline.ops.steps import Work

_MOST_MEMBERS = 32  # Compiling takes longer with each, and by then memory is no longer the limit.


def fused(nodes: Sequence[Node], outputs: Set[Buffer]) -> list[Node]:
    pinned, readers = outputs | changed_by(nodes), collections.defaultdict(list)
    for node in nodes:
        for buffer in node.reads:
            readers[buffer].append(node)
    groups: dict[Node, _Group] = {}
    next_change: dict[Buffer, int] = {}
    for position, node in reversed([*enumerate(nodes)]):
        if _is_fusible(node) and node.makes is not None and node.makes not in pinned:
            group, *others = {groups.get(reader) for reader in readers[node.makes]}
            # It will run where the group's root does, so its inputs must last until then.
            lasts_until = min(
                (next_change.get(x, len(nodes)) for x in node.reads), default=len(nodes)
            )
            if group and not others and lasts_until >= group.position and group.take(node):
                groups[node] = group
        if node not in groups and (_is_fusible(node) or isinstance(node.work, Reduction)):
            groups[node] = _Group(node, position)
        next_change.update(dict.fromkeys(node.changes, position))
    kept = (node for node in nodes if node not in groups or groups[node].root is node)
    return [groups[node].as_node() if node in groups else node for node in kept]


def _is_fusible(node: Node) -> bool:
    work = node.work
    return isinstance(work, Mapping) and work.lane == "compute" and not work.formula.may_fail


def _is_assignment(node: Node) -> bool:
    return isinstance(node.work, Mapping) and node.work.has_out and node.work.formula.body is same


class _Group:
    def __init__(self, root: Node, position: int) -> None:
        self.root, self.position = root, position
        work = root.work
        self._shape = (work.inputs[0] if isinstance(work, Reduction) else work.result).shape
        # Each member, from the root backwards, with inputs that broadcast to that shape.
        self._members: dict[Node, Sequence[Operand]] = {root: root.inputs}
        self._operands = [*dict.fromkeys(x for x in root.inputs if isinstance(x, Ref))]
        self._numbers = _count_numbers(root)

    def take(self, node: Node) -> bool:
        wanted = [x for x in self._operands if x.buffer is node.makes]
        inputs = self._inputs_of(node, wanted)
        if inputs is None or len(self._members) == _MOST_MEMBERS:
            return False
        arrays = (x for x in (*self._operands, *inputs) if isinstance(x, Ref) and x not in wanted)
        operands, numbers = [*dict.fromkeys(arrays)], self._numbers + _count_numbers(node)
        if len(operands) + numbers >= MOST_OPERANDS:
            return False
        self._members[node], self._operands, self._numbers = inputs, operands, numbers
        return True

    def as_node(self) -> Node:
        root, members = self.root, [*self._members][::-1]
        if len(members) == 1:
            return root
        named = members[:-1] if _is_assignment(root) else members
        label = hooks.Label("+".join(dict.fromkeys(x.label for x in named)), like=named[-1].label)
        inputs: list[Operand] = [*self._operands]
        computed = {node.makes: at for at, node in enumerate(members[:-1])}

        def source_of(operand: Operand) -> bodies.Source:
            if isinstance(operand, Ref) and operand.buffer in computed:
                return "line", computed[operand.buffer]
            if isinstance(operand, Ref):
                return "input", self._operands.index(operand)
            inputs.append(operand)
            return "input", len(inputs) - 1

        lines = tuple(
            bodies.Line.of(node.work, node is root, map(source_of, self._members[node]))
            for node in members
            if isinstance(node.work, Mapping)
        )
        layouts = [x.layout if isinstance(x, Ref) else layout_of(x) for x in inputs]
        types = [each.native_dtype for each in layouts]
        formula = Formula(label, bodies.composed(lines, len(inputs)), types, lines[-1].stored)
        return Node(label, _work_with(root.work, formula, layouts), inputs, root.result)

    def _inputs_of(self, node: Node, wanted: Sequence[Ref]) -> Sequence[Operand] | None:
        """As the loop must see them, to compute the elements that it wants."""
        made = node.result.layout
        if not node.reads:
            return node.inputs
        ways = {(x.offset, x.layout.broadcast_strides(self._shape)) for x in wanted}
        (offset, strides), *others = ways
        if others or offset or 0 in self._shape:
            return None
        layouts = [x.layout for x in node.inputs if isinstance(x, Ref)]
        found = _strides_within(made, layouts, self._shape, strides)
        if found is None:
            return None
        each = iter(found)
        return [self._seen(x, next(each)) if isinstance(x, Ref) else x for x in node.inputs]

    def _seen(self, ref: Ref, strides: Shape) -> Ref:
        """It keeps its layout if it can, so that an input that is also `out` is known as such."""
        layout, shape = ref.layout, self._shape
        fits = layout.ndim <= len(shape) and layout.broadcast_strides(shape) == strides
        if fits and all(n in (1, m) for n, m in zip(layout.shape[::-1], shape[::-1], strict=False)):
            return ref
        return ref._replace(layout=layout.viewed(shape, strides))


def _strides_within(
    made: Layout, inputs: Sequence[Layout], shape: Shape, strides: Shape
) -> list[Shape] | None:
    """The inputs' strides in a loop that goes over their result with this shape and these strides.

    None unless it sees each element once, transposed or reshaped, or there is only one.
    """
    if made.size == 1:
        return [(0,) * len(shape)] * len(inputs)
    if math.prod(shape) != made.size:
        return None
    whole = [each.broadcast_strides(made.shape) for each in (made, *inputs)]
    runs = tiling.collapse_in(frames.memory_order(made), made.shape, whole)
    found = []
    for length, stride in zip(shape, strides, strict=True):
        run = next((x for x in runs[::-1] if x.strides[0] <= stride), None)
        if length == 1:
            found.append([0] * len(inputs))
        elif (
            run and stride % run.strides[0] == 0 and stride * length <= run.strides[0] * run.length
        ):
            found.append([step * (stride // run.strides[0]) for step in run.strides[1:]])
        else:
            return None
    return [*zip(*found, strict=True)]


def _work_with(root: Work, formula: Formula, inputs: Sequence[Layout]) -> Work:
    if isinstance(root, Reduction):
        return MappedReduction(
            name=formula.name, inputs=inputs, result=root.result, formula=formula, reduction=root
        )
    assert isinstance(root, Mapping)
    return dataclasses.replace(root, inputs=inputs, formula=formula)


def _count_numbers(node: Node) -> int:
    return len(node.inputs) - len(buffers_of(node.inputs))
