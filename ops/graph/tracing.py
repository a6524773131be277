"""`Trace`: in its `with` block steps push nothing, and give stand-ins that have only a layout.

Everything above the steps runs as usual: the operators' checks, views, and autograd's recording.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar

from weftline import engine
from weftline.engine import hooks
from weftline.ops import compiled, contexts, exchange
from weftline.ops.autograd import tape
from weftline.ops.graph.nodes import Buffer, Node, Operand, Ref
from weftline.ops.layouts import Layout
from weftline.ops.steps import Work

if TYPE_CHECKING:
    from weftline.ops.ndarray import NDArray

Result = TypeVar("Result")

_LEAKED = (
    "this array has no values: it stood in for one while a graph was traced. "
    "Return it from the compiled function, in a tuple, list or dict if need be. "
    "To keep a value between calls, write it into an array made outside: state[...] = value"
)


@dataclasses.dataclass(eq=False)
class _Cell:
    """A stand-in and its views have this in place of a Var."""

    trace: object  # Only its identity, so that a stand-in keeps no graph alive.
    buffer: Buffer
    is_input: bool

    @property
    def __engine_var__(self) -> NoReturn:
        raise engine.EngineError(_LEAKED)


class Trace:
    def __init__(self) -> None:
        self.label: hooks.Label | None = None  # Of the nodes that are being made, if it is set.
        self.writes: collections.Counter[object] = collections.Counter()  # For each variable.
        self.since = next(tape.serials)  # Histories that are older were made outside.
        self.assumed: dict[int, tuple[NDArray, tape.Link | None]] = {}
        self._nodes: list[Node] = []
        self._captured: dict[int, Buffer] = {}
        self._numbers, self._identity = itertools.count(), object()
        self._thread: int | None = None
        self._setting = contexts.Setting({contexts.tracing: self})

    def __enter__(self) -> Self:
        self._thread = threading.get_ident()
        self._setting.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._thread = None
        self._setting.__exit__()

    def __call__(self, work: Work, *operands: Any) -> NDArray:
        """Note a step in place of running it."""
        if threading.get_ident() != self._thread:
            raise engine.EngineError("work that a traced function starts elsewhere is not traced")
        inputs = [*map(self._operand, operands, work.inputs)]
        for at in work.updates:
            self.writes.update(exchange.variables_of(operands[at]))
        if work.has_out:
            array = operands[-1]
            self.writes.update(exchange.variables_of(array))
            work = self._separated(work, array)
        else:
            array = self._stand_in(work.result, is_input=False)
        self._nodes.append(Node(self.next_label(), work, inputs, self.ref(array, work.result)))
        return array  # type: ignore[no-any-return]

    def cut(self) -> list[Node]:
        """The nodes since the last cut."""
        nodes, self._nodes = self._nodes, []
        return nodes

    def input(self, layout: Layout) -> NDArray:
        return self._stand_in(layout, is_input=True)

    def ref(self, array: NDArray, layout: Layout | None = None) -> Ref:
        """A real array becomes part of the graph."""
        holder, layout = array._holder, layout or array._layout
        if isinstance(holder, _Cell):
            if holder.trace is not self._identity:
                raise engine.EngineError(_LEAKED)
            return Ref(holder.buffer, array._offset, layout)
        if id(holder) not in self._captured:
            self._captured[id(holder)] = Buffer(array._layout, tape.saved(array))
        buffer: Any = self._captured[id(holder)]
        return Ref(buffer, array._offset - buffer.captured._offset, layout)

    def stands_for(self, array: NDArray) -> bool:
        return isinstance(array._holder, _Cell)

    def has_made(self, array: NDArray) -> bool:
        return isinstance(array._holder, _Cell) and not array._holder.is_input

    def assume(self, array: NDArray, link: tape.Link | None) -> None:
        """The graph is right only while a real array has the history that it came with."""
        if not self.stands_for(array) and (link is None or link.node.serial < self.since):
            self.assumed.setdefault(id(array), (array, link))

    def next_label(self) -> hooks.Label:
        if self.label is not None:
            return self.label
        label = hooks.Label(f"node_{next(self._numbers)}")
        label.scope = None  # A compiled function's memory counts where it is called.
        return label

    @contextlib.contextmanager
    def naming(self, label: hooks.Label) -> Iterator[None]:
        outer, self.label = self.label, label
        try:
            yield
        finally:
            self.label = outer

    def _stand_in(self, layout: Layout, *, is_input: bool) -> NDArray:
        cell = _Cell(self._identity, Buffer(layout), is_input)
        return compiled.allocate(layout, cell, 0, 0, 0)  # type: ignore[no-any-return]

    def _operand(self, value: Any, layout: Layout) -> Operand:
        return value if layout.weak else self.ref(value, layout)

    def _separated(self, work: Work, out: Any) -> Work:
        """To overwrite all of a temporary is to make a new one, and those can be fused away."""
        cell = out._holder
        if (
            self.has_made(out)
            and work.fills_either
            and self.ref(out, work.result) == cell.buffer.whole
        ):
            cell.buffer = Buffer(work.result)
            return dataclasses.replace(work, has_out=False)
        return work


def untraced(function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    """Call it for real, and unrecorded."""
    with contexts.Setting({contexts.tracing: None, contexts.recording: None}):
        return function(*args, **kwargs)
