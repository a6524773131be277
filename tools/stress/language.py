"""The programs that the suite runs, as plain data.

Variables, operators and devices are numbers. Every field has the simplest value as its default,
and a program stays valid when any statement is removed or any field is reset, which is all that
the reducer does.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

KINDS = ("callable", "kernel", "bound kernel", "parallel kernel", "native", "async")
MOST_VARIABLES = 8  # Of one operator.
BLOCKS = ("body", "pushes")  # The fields in which a statement holds others.


@dataclass(frozen=True, slots=True)
class Push:
    """An operator. It hashes its number with what it reads, and folds that into what it writes.

    One that `fails` does so afterwards. `lingers` is in microseconds. With `future` it is
    submitted, and `inputs` names operators whose Futures are its arguments. A callable runs its
    `body` first.
    """

    number: int
    kind: str = "callable"
    reads: tuple[int, ...] = ()
    writes: tuple[int, ...] = ()
    fails: bool = False
    always: bool = False
    lingers: int = 0
    device: int = 0
    lane: str = "compute"
    priority: int = 0
    nbytes: int = 0
    future: bool = False
    inputs: tuple[int, ...] = ()
    body: tuple[Statement, ...] = ()


@dataclass(frozen=True, slots=True)
class Delete:
    """Its finalizer works as an operator that writes the variable."""

    number: int
    variable: int


@dataclass(frozen=True, slots=True)
class Replay:
    """Capture the pushes, and replay them."""

    pushes: tuple[Push, ...]
    times: int = 1


@dataclass(frozen=True, slots=True)
class Wait:
    variables: tuple[int, ...]
    write: bool = False
    timeout: float | None = None


@dataclass(frozen=True, slots=True)
class WaitAll:
    timeout: float | None = None


@dataclass(frozen=True, slots=True)
class WaitForSelf:
    """In a body: wait for a variable that the operator holds, or for a child that needs it."""

    through_child: bool = False


@dataclass(frozen=True, slots=True)
class Group:
    """A `with` block. At the end of its body it may cancel the group, or raise."""

    body: tuple[Statement, ...]
    cancels: bool = False
    raises: bool = False


@dataclass(frozen=True, slots=True)
class Result:
    """Ask an operator's Future for its result, if there is such a Future by now."""

    number: int
    timeout: float | None = None


@dataclass(frozen=True, slots=True)
class Drop:
    """Let go of an operator's Future, unless it has been an argument."""

    number: int


@dataclass(frozen=True, slots=True)
class Pause:
    """Long enough, and the workers fall asleep."""

    microseconds: int


@dataclass(frozen=True, slots=True)
class Cancel:
    """Cancel an operator's Future, or else the whole engine's work."""

    number: int | None = None


@dataclass(frozen=True, slots=True)
class Signal:
    """Have a signal arrive after a delay. Its handler makes the pushes, or else acts as Ctrl-C."""

    microseconds: int
    pushes: tuple[Push, ...] = ()


@dataclass(frozen=True, slots=True)
class Litter:
    """Leave a reference cycle behind, whose finalizer makes the pushes."""

    pushes: tuple[Push, ...]


@dataclass(frozen=True, slots=True)
class Collect:
    """Run the garbage collector."""


@dataclass(frozen=True, slots=True)
class Fork:
    """Fork, and check the engine in the child."""


Statement: TypeAlias = (
    Push
    | Delete
    | Replay
    | Wait
    | WaitAll
    | WaitForSelf
    | Group
    | Result
    | Drop
    | Pause
    | Cancel
    | Signal
    | Litter
    | Collect
    | Fork
)


@dataclass(frozen=True, slots=True)
class Program:
    """The statements of each thread, and the engine to run them on.

    Unless they are `racing`, the threads take turns under a lock, so that the one order of their
    pushes is known. `empty`, `immune` and `arrays` list the variables that are `empty=True`,
    `poison=False` and NumPy arrays.
    """

    threads: tuple[tuple[Statement, ...], ...]
    racing: bool = False
    mode: str = "threaded"
    workers: int = 1
    shuffle_seed: int = 0
    max_pending: int | None = None
    max_pending_bytes: int | None = None
    empty: tuple[int, ...] = ()
    immune: tuple[int, ...] = ()
    arrays: tuple[int, ...] = ()


def walk(statements: Iterable[Statement]) -> Iterator[Statement]:
    """Each statement, and then those inside it."""
    for statement in statements:
        yield statement
        if isinstance(statement, Push | Group):
            yield from walk(statement.body)
        elif isinstance(statement, Replay | Signal | Litter):
            yield from statement.pushes


def statements_of(program: Program) -> list[Statement]:
    return [statement for thread in program.threads for statement in walk(thread)]


def finalizer_of(deletion: Delete) -> Push:
    return Push(deletion.number, writes=(deletion.variable,), always=True)


def operators_of(program: Program) -> list[Push]:
    return [
        finalizer_of(statement) if isinstance(statement, Delete) else statement
        for statement in statements_of(program)
        if isinstance(statement, Push | Delete)
    ]


def variables_of(program: Program) -> list[int]:
    used = {v for operator in operators_of(program) for v in operator.reads + operator.writes}
    waits = (each for each in statements_of(program) if isinstance(each, Wait))
    return sorted(used.union(*(wait.variables for wait in waits)))
