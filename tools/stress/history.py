"""What was seen while a program ran. The driver writes it, and the model and the audit judge it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from weftline.tools.stress.language import Push, Statement

FACTOR, MODULUS = 1_000_003, 2**31 - 1  # An operator's hash is `(a * FACTOR + b) % MODULUS`.


class Violation(Exception):
    """The engine broke its contract."""


class Scope(NamedTuple):
    """Where a statement stands: on one of the program's threads, or in an operator's body."""

    thread: int | None
    groups: tuple[int, ...] = ()  # The innermost is last.
    parent: Event | None = None


@dataclass(slots=True, eq=False)
class Event:
    """One call into the engine. For a `Group` it is the end of the block.

    `began` and `ended` are ticks of a counter that all threads share.
    """

    statement: Statement
    scope: Scope
    began: int = 0
    ended: int = 0
    pushed: tuple[Push, ...] = ()  # What it tried to push, with the inputs that it really had.
    error: str = ""  # The type of what it raised, unless that was just an operator's failure.
    place: str = ""  # The file and line that raised `error`.
    failures: tuple[int, ...] = ()  # The operators that it blamed, in order.
    causes: tuple[str, ...] = ()  # The text of each one's cause.
    cancelled: int = 0  # How many `CancelledError`s it got.
    values: tuple[int, ...] = ()  # A Future's result, or a wait's variables just afterwards.
    runs: Sequence[int] = ()  # After a wait: how often each row's operator had run to its end.


class Trace(NamedTuple):
    """What one operator did."""

    row: int
    runs: int
    digests: int  # The sum of its hashes.
    seen: Mapping[int, int]  # For each of its variables, how many writes came before it.


class Counts(NamedTuple):
    completed: int = 0
    failed: int = 0
    skipped: int = 0


@dataclass
class History:
    events: list[Event] = field(default_factory=list)
    traces: dict[int, Trace] = field(default_factory=dict)
    values: dict[int, int] = field(default_factory=dict)
    versions: dict[int, int] = field(default_factory=dict)
    counts: Counts = field(default_factory=Counts)


def expect(what: str, seen: object, expected: object) -> None:
    if seen != expected:
        raise Violation(f"{what}: got {seen}, expected {expected}")
