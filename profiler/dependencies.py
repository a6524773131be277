"""`Dependencies`: which recorded operators each new one had to wait for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from weftline.engine import Var
from weftline.profiler.operations import Operation


class _Users(NamedTuple):
    writers: Sequence[Operation]  # The last one, or for a new part all that it comes after.
    readers: list[Operation]  # Since then.


class _Split:
    """Its last users are looked up late: the whole can be used until the split takes effect."""

    def __init__(self, whole: Sequence[Var]) -> None:
        self.whole = whole
        self.last_users: Sequence[Operation] | None = None


class Dependencies:
    """It is told of pushes and splits in their order."""

    def __init__(self) -> None:
        self._users: dict[Var, _Users] = {}
        self._origins: dict[Var, list[_Split]] = {}  # Of the parts that nothing has used yet.

    def add(self, operation: Operation) -> tuple[Operation, ...]:
        """Gives its direct predecessors."""
        entry = operation.entry
        ahead = [*self._last_users(entry.writes)]
        for var in entry.writes:
            self._users[var] = _Users((operation,), [])
        for var in entry.reads:
            writers, readers = self._users_of(var)
            if operation not in writers:
                ahead += writers
                readers.append(operation)
        return tuple(dict.fromkeys(ahead))

    def split(self, whole: Sequence[Var], parts: Sequence[Var]) -> None:
        """Whatever uses a part comes after all that used the whole."""
        for var in whole:  # Settled now, or a long line of splits would be as deep a recursion.
            self._users_of(var)
        split = _Split(whole)
        for part in parts:
            self._origins.setdefault(part, []).append(split)

    def _last_users(self, variables: Iterable[Var]) -> Iterable[Operation]:
        """Those that a writer of the variables waits for."""
        users = map(self._users_of, variables)
        return {each: None for writers, readers in users for each in readers or writers}

    def _users_of(self, var: Var) -> _Users:
        if var not in self._users:
            self._users[var] = _Users([*self._inherited_by(var)], [])
        return self._users[var]

    def _inherited_by(self, part: Var) -> Iterable[Operation]:
        for split in self._origins.pop(part, ()):
            if split.last_users is None:
                split.last_users = [*self._last_users(split.whole)]
            yield from split.last_users
