"""Making one operator of a graph whose kernels each take less time than pushing them would.

Nothing in such a graph is worth another thread. Its temporaries lie in one block of scratch space,
by a fixed plan that reuses each place as soon as its last reader is done.
"""

from __future__ import annotations

import collections
import statistics
import struct
from collections.abc import Sequence, Set

import numpy as np

from weftline.engine import hooks
from weftline.ops import layouts, steps
from weftline.ops.core.state import MOST_OPERANDS
from weftline.ops.graph import series
from weftline.ops.graph.nodes import Buffer, Node, Operand, Ref, buffers_of, changed_by, given_to
from weftline.ops.mapping import Mapping

# In elements, of a node's largest array. An elementwise loop over the first takes about as long as
# its push, as `weftline bench --only one-element library` shows.
_MOST_ON_AVERAGE, _MOST_IN_ANY = 4096, 16384
_FEWEST_NODES = 8  # Below this little is saved, and each node keeps its own name.
_ALIGNMENT = 64
_BYTES = np.dtype(np.uint8)


def may_pay(nodes: Sequence[Node]) -> bool:
    sizes = [max(each.size for each in (x.work.result, *x.work.inputs)) for x in nodes]
    if len(nodes) < _FEWEST_NODES or max(sizes) > _MOST_IN_ANY:
        return False
    return statistics.fmean(sizes) <= _MOST_ON_AVERAGE and all(map(_can_join, nodes))


def bundled(nodes: Sequence[Node], outputs: Sequence[Ref], label: hooks.Label) -> list[Node] | None:
    """Nodes that make the outputs, and one that does all the rest. Each given must be one push."""
    plans = [steps.plan_of(node.work.step()) for node in nodes]
    given, changed = given_to(nodes, []), changed_by(nodes)
    devices = {x.layout.device for x in given} | {node.result.layout.device for node in nodes}
    if None in plans or len(devices) > 1 or not all(map(_can_join, nodes)):
        return None
    if any(x.captured is not None and isinstance(x.captured._holder, np.ndarray) for x in changed):
        return None  # Only a push can tell whether NumPy's memory overlaps other memory.
    wanted = set(buffers_of(outputs))
    made = [node.result.buffer for node in nodes if node.makes in wanted]
    overwritten = [*made, *_overwritten(nodes, changed.intersection(given))]
    written = [*dict.fromkeys([*overwritten, *(each for each in given if each in changed)])]
    arrays = [*dict.fromkeys([*written, *given])]
    places = {buffer: (slot, 0) for slot, buffer in enumerate(arrays, 1)}
    scratch = layouts.dense((_plan_scratch(nodes, places),), _BYTES, devices.pop())

    def place_of(operand: Operand) -> tuple[int, int]:
        if not isinstance(operand, Ref):
            return series.NUMBER, _bits_of(operand)
        slot, start = places[operand.buffer]
        return slot, start + operand.offset

    members = [
        series.Member(plan, [*map(place_of, (node.result, *node.inputs))])
        for node, plan in zip(nodes, plans, strict=True)
    ]
    work = steps.Launch(
        name=label,
        inputs=[each.layout for each in arrays],
        result=scratch,
        updates=range(len(written)),
        kernel=series.run_series,
        settings=series.settings_for(members),
        is_scratch=True,
        overwrites=len(overwritten),
    )
    allocations = [Node(label, steps.allocation(label, x.layout), (), x.whole) for x in made]
    return [*allocations, Node(label, work, [x.whole for x in arrays], Buffer(scratch).whole)]


def _can_join(node: Node) -> bool:
    """One that may fail stays by itself, so that a failure names it and spares other branches."""
    work = node.work
    may_fail = isinstance(work, steps.Call) or (isinstance(work, Mapping) and work.formula.may_fail)
    is_on_gpu = any(each.is_on_gpu for each in (work.result, *work.inputs))
    return not (may_fail or is_on_gpu) and len(node.inputs) < MOST_OPERANDS


def _overwritten(nodes: Sequence[Node], buffers: Set[Buffer]) -> list[Buffer]:
    """Those whose first use fills them. They need no value, and get one if they had lost it."""
    is_filled: dict[Buffer, bool] = {}
    for node in nodes:
        buffer, _, layout = node.result
        fills = node.work.fills_either and layout.is_dense and buffer.layout.is_dense
        is_filled.update({each: False for each in node.reads if each not in is_filled})
        is_filled.setdefault(buffer, fills and layout.nbytes == buffer.layout.nbytes)
    return [buffer for buffer, fills in is_filled.items() if fills and buffer in buffers]


def _plan_scratch(nodes: Sequence[Node], places: dict[Buffer, tuple[int, int]]) -> int:
    """Give each buffer that has no place one in the first slot. Gives the bytes that this takes."""
    last_use = {buffer: node for node in nodes for buffer in (*node.reads, node.result.buffer)}
    spare: dict[int, list[int]] = collections.defaultdict(list)  # Offsets, by size.
    total = 0
    for node in nodes:
        if node.makes is not None and node.makes not in places:
            size = _size_of(node.makes)
            if not spare[size]:
                spare[size].append(total)
                total += size
            places[node.makes] = 0, spare[size].pop()
        for buffer in dict.fromkeys((*node.reads, node.result.buffer)):
            slot, start = places[buffer]
            if slot == 0 and last_use[buffer] is node:
                spare[_size_of(buffer)].append(start)
    return total


def _size_of(buffer: Buffer) -> int:
    return -(-buffer.layout.nbytes // _ALIGNMENT) * _ALIGNMENT


def _bits_of(number: float) -> int:
    return struct.unpack("q", struct.pack("d", number))[0] if type(number) is float else int(number)
