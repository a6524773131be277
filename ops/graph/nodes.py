"""A graph is a list of nodes, in an order in which they can run."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from weftline.engine import hooks
from weftline.ops.layouts import Layout
from weftline.ops.steps import Work

if TYPE_CHECKING:
    from weftline.ops.ndarray import NDArray


@dataclasses.dataclass(eq=False, slots=True)
class Buffer:
    """Memory that a node makes, or that the graph is given. Different buffers never overlap."""

    layout: Layout
    captured: NDArray | None = None  # If it is the same array in every run.

    @property
    def whole(self) -> Ref:
        return Ref(self, 0, self.layout)


class Ref(NamedTuple):
    """A view of a buffer."""

    buffer: Buffer
    offset: int
    layout: Layout


Operand: TypeAlias = Ref | float


@dataclasses.dataclass(eq=False, slots=True)
class Node:
    label: hooks.Label
    work: Work
    inputs: Sequence[Operand]
    result: Ref  # A buffer that begins here, unless the work `has_out`.

    @property
    def makes(self) -> Buffer | None:
        return None if self.work.has_out else self.result.buffer

    @property
    def reads(self) -> list[Buffer]:
        return buffers_of(self.inputs)

    @property
    def changes(self) -> list[Buffer]:
        """Those that were there before it, and that it writes."""
        updated = buffers_of(self.inputs[at] for at in self.work.updates)
        return [*updated, self.result.buffer] if self.work.has_out else updated


def buffers_of(operands: Iterable[Operand]) -> list[Buffer]:
    return [each.buffer for each in operands if isinstance(each, Ref)]


def changed_by(nodes: Iterable[Node]) -> set[Buffer]:
    return {buffer for node in nodes for buffer in node.changes}


def given_to(nodes: Sequence[Node], outputs: Iterable[Ref]) -> list[Buffer]:
    """The buffers that the graph uses and does not make."""
    made = {node.makes for node in nodes}
    used = [buffer for node in nodes for buffer in (*node.reads, *node.changes)]
    return [each for each in dict.fromkeys([*used, *buffers_of(outputs)]) if each not in made]
