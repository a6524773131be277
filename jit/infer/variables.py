"""What is known about each variable at a point in a function, and what happens where paths meet.

A variable's type may change from one assignment to the next, as in Python. It gets a slot for
each type, and each path that enters a join ends by moving the value to the slot they agree on.
"""

from collections.abc import Container, Sequence
from typing import NamedTuple

from weftline.jit import types as t
from weftline.jit.errors import Refusal
from weftline.jit.infer.conversions import convert
from weftline.jit.infer.promotion import join
from weftline.jit.tree import Assign, Const, Expr, Local, Stmt, read


class Binding(NamedTuple):
    local: Local
    known: Const | None = None  # The value, if it is the same constant on every path.

    def read(self) -> Expr:
        return self.known or read(self.local)


class Unreadable(NamedTuple):
    """Reading the variable is an error. Merely leaving it in this state is not."""

    reason: str


State = dict[str, Binding | Unreadable]


class Edge(NamedTuple):
    """A path into a join: the state at its end, and the statements to extend."""

    state: State
    statements: list[Stmt]


class Slots:
    """The slots of one function."""

    def __init__(self) -> None:
        self._slots: dict[tuple[str, t.Type], Local] = {}

    def slot(self, name: str, type_: t.Type) -> Local:
        return self._slots.setdefault((name, type_), Local(name, type_))

    def merge(self, states: Sequence[State]) -> State:
        """The state that holds whichever path was taken."""
        names = dict.fromkeys(name for state in states for name in state)
        return {name: self._merge(name, [state.get(name) for state in states]) for name in names}

    def _merge(self, name: str, found: list[Binding | Unreadable | None]) -> Binding | Unreadable:
        bindings = []
        for entry in found:
            if not isinstance(entry, Binding):
                return entry or Unreadable(f"'{name}' is not assigned on every path to here")
            bindings.append(entry)
        if all(_same(binding, bindings[0]) for binding in bindings):
            return bindings[0]
        try:
            return Binding(self.slot(name, join([binding.read() for binding in bindings])))
        except Refusal as refusal:
            return Unreadable(f"the type of '{name}' depends on the path taken: {refusal}")


def _same(a: Binding, b: Binding) -> bool:
    if a.local is not b.local or (a.known is None) != (b.known is None):
        return False
    if a.known is None or b.known is None or a.known.value is b.known.value:
        return True
    return a.known.type != t.STATIC and repr(a.known.value) == repr(b.known.value)


def slots_of(state: State) -> list[Local]:
    return [entry.local for entry in state.values() if isinstance(entry, Binding)]


def without_values(state: State, names: Container[str]) -> State:
    """The state with these numbers known by their types alone."""
    general = dict(state)
    for name, entry in state.items():
        if name in names and isinstance(entry, Binding) and isinstance(entry.local.type, t.Scalar):
            general[name] = Binding(entry.local)
    return general


def is_settled(before: State, after: State) -> bool:
    """Whether another trip round a loop has taught nothing new."""
    return all(
        isinstance(later := after[name], Binding) and _same(entry, later)
        for name, entry in before.items()
        if isinstance(entry, Binding)
    )


def connect(edges: Sequence[Edge], merged: State) -> None:
    """End each path with the moves that bring its variables to their merged slots."""
    for name, target in merged.items():
        if not isinstance(target, Binding):
            continue
        for edge in edges:
            source = edge.state[name]
            assert isinstance(source, Binding)
            if source.local is not target.local:
                value = convert(source.read(), target.local.type)
                edge.statements.append(Assign(target.local, value))
