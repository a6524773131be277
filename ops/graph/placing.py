"""Choosing where results go: straight to their destinations, or over an input that is spent.

Every other buffer comes from the pool when its node starts, and returns as its last reader ends.
Sharing those by a fixed plan would make independent branches wait for each other.
"""

import collections
import dataclasses
from collections.abc import Sequence, Set

from weftline.ops.graph.nodes import Buffer, Node, Ref, changed_by
from weftline.ops.mapping import Mapping
from weftline.ops.steps import Launch


def placed(nodes: Sequence[Node], outputs: Set[Buffer]) -> list[Node]:
    return _reusing_inputs(_skipping_copies(nodes, outputs), outputs)


def _read_once(nodes: Sequence[Node], outputs: Set[Buffer]) -> set[Buffer]:
    """The temporaries that one node makes, one node reads, and nothing else sees."""
    readers = collections.Counter(buffer for node in nodes for buffer in set(node.reads))
    made = {node.makes for node in nodes if node.makes is not None and readers[node.makes] == 1}
    return made - outputs - changed_by(nodes)


def _skipping_copies(nodes: Sequence[Node], outputs: Set[Buffer]) -> list[Node]:
    """A kernel whose result would only be copied writes the copy's target itself."""
    private, kept = _read_once(nodes, outputs), list[Node]()
    made_at: dict[Buffer | None, int] = {}
    last_use: dict[Buffer, int] = {}
    for node in nodes:
        source, target = _copied_whole(node), node.result
        at = made_at[source] if source in private else -1
        if at > last_use.get(target.buffer, -1) and _can_redirect(kept[at]):
            _redirect(kept[at], target)
        else:
            at = made_at[node.makes] = len(kept)
            kept.append(node)
        last_use.update(dict.fromkeys([*node.reads, target.buffer], at))
    return kept


def _copied_whole(node: Node) -> Buffer | None:
    work = node.work
    if not (isinstance(work, Mapping) and work.has_out and work.is_copy):
        return None
    ((buffer, offset, layout),) = node.inputs  # type: ignore[misc]
    is_whole = offset == 0 and layout.is_dense and layout.nbytes == buffer.layout.nbytes
    return buffer if is_whole else None


def _can_redirect(node: Node) -> bool:
    return isinstance(node.work, Launch) and node.work.fills_either


def _reusing_inputs(nodes: Sequence[Node], outputs: Set[Buffer]) -> list[Node]:
    """An output is always new, so that if its node is skipped it is known to have no value."""
    private, pinned = _read_once(nodes, outputs), outputs | changed_by(nodes)
    moved: dict[Buffer, Buffer] = {}
    for node in nodes:
        made, spent = node.makes, _overwritable(node, private)
        node.inputs = [
            x._replace(buffer=moved.get(x.buffer, x.buffer)) if isinstance(x, Ref) else x
            for x in node.inputs
        ]
        if spent is not None and made is not None and made not in pinned:
            moved[made] = moved.get(spent, spent)
            _redirect(node, moved[made].whole)
    return [*nodes]


def _overwritable(node: Node, private: Set[Buffer]) -> Buffer | None:
    """An input of which each element is read only to compute the one that would replace it."""
    if not isinstance(node.work, Mapping):
        return None
    viewed = {x.buffer for x in node.inputs if isinstance(x, Ref) and x != x.buffer.whole}
    alike = (x for x in node.reads if x.layout is node.result.layout)
    return next((x for x in alike if x in private and x not in viewed), None)


def _redirect(node: Node, target: Ref) -> None:
    node.work = dataclasses.replace(node.work, has_out=True)
    node.result = target._replace(layout=node.work.result)
