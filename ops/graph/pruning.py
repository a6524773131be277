"""Removing nodes whose results nobody needs, or that another node has already."""

import collections
from collections.abc import Sequence, Set

from weftline.engine import hooks
from weftline.ops.graph.nodes import Buffer, Node, Operand, Ref, changed_by
from weftline.ops.layouts import NUMBERS
from weftline.ops.mapping import Formula, Mapping, same
from weftline.ops.steps import Call


def without_dead(nodes: Sequence[Node], outputs: Set[Buffer]) -> list[Node]:
    """A write to a buffer from outside always stays, so a draw that is not used still happens."""
    made, needed, kept = {node.makes for node in nodes}, set(outputs), []
    for node in reversed(nodes):
        if node.makes in needed or any(x in needed or x not in made for x in node.changes):
            needed.update(node.reads, node.changes)
            kept.append(node)
    return kept[::-1]


def without_unreached(
    nodes: Sequence[Node], heads: Sequence[Buffer], reached: Set[Buffer]
) -> list[Node]:
    """A backward pass for some of its heads. Whatever comes from the others alone is zeros.

    To compute that from heads of zeros would give NaN wherever a derivative is infinite.
    """
    made, live, idle = {node.makes for node in nodes}, set(reached), {*heads} - reached
    kept = [_zeroing(x, hooks.Label("zeros"), has_out=False) for x in heads if x in idle]
    for node in nodes:
        used = [*node.reads, *node.changes]
        written = [x for x in (node.makes, *node.changes) if x is not None and x in made]
        if not live.isdisjoint(used):
            live.update(written)
            kept.append(node)
        elif idle.isdisjoint(used):
            kept.append(node)
        else:
            idle.update(written)
            kept += [_zeroing(x, node.label, has_out=x is not node.makes) for x in written]
    return kept


def _zeroing(buffer: Buffer, label: hooks.Label, *, has_out: bool) -> Node:
    layout = buffer.layout
    formula = Formula(label, same, [layout.dtype], layout.dtype)
    work = Mapping(
        name=label, inputs=[NUMBERS[bool]], result=layout, has_out=has_out, formula=formula
    )
    return Node(label, work, [False], buffer.whole)


def without_repeats(nodes: Sequence[Node], outputs: Set[Buffer]) -> list[Node]:
    """An output keeps its own buffer, since the caller may change it."""
    changed, kept = changed_by(nodes), []
    versions: collections.Counter[Buffer] = collections.Counter()
    known: dict[tuple[object, ...], Ref] = {}
    moved: dict[Buffer, Ref] = {}

    def relocated(operand: Operand) -> Operand:
        if not isinstance(operand, Ref) or operand.buffer not in moved:
            return operand
        buffer, offset, _ = moved[operand.buffer]
        return Ref(buffer, offset + operand.offset, operand.layout)

    def first_with_same_result(node: Node) -> Ref:
        if isinstance(node.work, Mapping) and node.work.is_copy and node.reads[0] not in changed:
            return node.inputs[0]  # type: ignore[return-value]
        # A number goes by its text, which tells 0.0 from -0.0.
        key = ((x, versions[x.buffer]) if isinstance(x, Ref) else repr(x) for x in node.inputs)
        return known.setdefault((node.work, *key), node.result)

    for node in nodes:
        node.inputs = [*map(relocated, node.inputs)]
        if not (node.changes or node.makes in changed or isinstance(node.work, Call)):
            first = first_with_same_result(node)
            if first is not node.result and node.makes not in outputs:
                moved[node.result.buffer] = first
                continue
        versions.update(node.changes)
        kept.append(node)
    return kept
