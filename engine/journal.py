"""The journal: what every engine did and when, written without the GIL and read in batches.

It has one reader, which is the profiler. Times are nanoseconds of `CLOCK_MONOTONIC`, a `thread` is
a key of `thread_names()`, and an `operator` is a number that rises with each push to one engine.
"""

import ctypes
import functools
import itertools
import operator
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from weftline.engine import compiled, threads
from weftline.engine.core import entries, state
from weftline.engine.core import journal as core
from weftline.engine.device import Device, cpu
from weftline.engine.naming import Place, name_of, place_in
from weftline.engine.variables import Var
from weftline.engine.workers import LANES
from weftline.jit import kernels, memory

OUTCOMES = {state.COMPLETED: "completed", state.FAILED: "failed", state.SKIPPED: "skipped"}
_WAITS = ("wait", "waitall", "wait for a group or Future")


class Pushed(NamedTuple):
    time: int
    operator: int
    parent: int  # The operator that pushed it, or 0.
    name: str
    device: Device
    lane: str
    is_asynchronous: bool
    reads: tuple[Var, ...]
    writes: tuple[Var, ...]
    place: Place | None


class Started(NamedTuple):
    time: int
    operator: int
    thread: int


class Ended(NamedTuple):
    time: int
    operator: int
    thread: int
    outcome: str


class Loop(NamedTuple):
    """The tuner's choice for one `prange`."""

    time: int
    operator: int
    threads: int
    iterations: int
    expected: int  # Its serial time, or 0 if that is unknown.


class Chunk(NamedTuple):
    time: int  # Its end, as for the next two.
    operator: int
    thread: int
    start: int
    iterations: range


class Waited(NamedTuple):
    time: int
    operator: int  # The one that waited, or 0.
    thread: int
    start: int
    name: str


class Compiled(NamedTuple):
    time: int
    operator: int
    thread: int
    start: int
    name: str


class Claimed(NamedTuple):
    """A block of memory has an owner, or another one. Its number is its own until it is freed."""

    time: int
    operator: int  # The one that made the claim, or 0.
    block: int
    nbytes: int
    owner: str
    scope: str
    device: Device


class Taken(NamedTuple):
    time: int
    block: int
    nbytes: int  # What it really occupies.
    is_reused: bool


class Freed(NamedTuple):
    time: int
    block: int


class Noted(NamedTuple):
    time: int
    operator: int
    thread: int
    content: object


class Split(NamedTuple):
    """A partition is about to replace these variables."""

    time: int
    whole: tuple[Var, ...]
    parts: tuple[Var, ...]


_OfOperators = Pushed | Started | Ended | Loop | Chunk | Split
Entry = _OfOperators | Waited | Compiled | Claimed | Taken | Freed | Noted

_journal = memory.allocate(entries.Journal)
_journal.thread_key = compiled.runtime.thread_key
memory.immortal(_journal)
_address = ctypes.addressof(_journal)
_turns, _turn = itertools.count(1), 0

RUNTIME = ctypes.addressof(compiled.runtime)
"""For a layer's compiled code: the first argument of these three functions of `core/journal.py`."""
NOTE_CLAIM = compiled.library.address(core.note_claim)
NOTE_TAKEN = compiled.library.address(core.note_taken)
NOTE_FREED = compiled.library.address(core.note_freed)

at_exit: list[Callable[[], None]] = []
"""Called once the engines' work has ended, in a `multiprocessing` child too."""


def turn_on(room: int) -> None:
    """It may take so many more bytes, after which it only counts what it drops."""
    global _turn
    threads.remember_names()
    _journal.room, _journal.is_on, _turn = room, True, next(_turns)
    compiled.runtime.journal = _address


def turn_off() -> None:
    global _turn
    _journal.is_on, _turn = False, 0


def turn() -> int:
    """A number that differs each time that it is turned on, and is 0 while it is off."""
    return _turn


def note(content: object) -> None:
    """Like a push, it is journaled if the journal is on, or the calling operator is journaled."""
    _note(0, content, None)


def note_split(whole: tuple[Var, ...], parts: tuple[Var, ...]) -> None:
    note(Split(0, whole, parts))


def note_block(block: int, nbytes: int, owner: str, device: Device) -> bool:
    """Memory that has just been taken. Gives whether it was noted, and so needs `note_free`."""
    if not compiled.runtime.journal or not compiled.note_claim(
        RUNTIME, block, nbytes, owner, device
    ):
        return False
    compiled.note_taken(RUNTIME, block, nbytes, 0)
    return True


def note_free(block: int) -> None:
    compiled.note_freed(RUNTIME, block)


def read() -> tuple[list[Entry], int]:
    """The entries since the last call, in order of time, and how many were dropped."""
    found: list[Any] = []
    compiled.take_entries(_address, found, None)
    found.sort(key=operator.itemgetter(0, 1))
    places = functools.cache(place_in)
    for at, raw in enumerate(found):
        found[at] = _pushed(raw, places) if raw[1] == entries.PUSHED else _decoded(*raw)
    dropped, _journal.dropped = _journal.dropped, 0
    return found, dropped


def thread_names() -> dict[int, str]:
    """The engine's own threads have negative numbers."""
    return threads.names()


def _note(start: int, content: object, kernel: str | None) -> None:
    running = compiled.running_number(RUNTIME)
    if _turn or running:
        if not threads.current_number():
            threads.number_thread()
        compiled.note_objects(_address, entries.NOTED, running, start, 0, content, kernel, None)


def _note_compile(name: str, start: int) -> None:
    _note(start, None, name)


def _pushed(raw: tuple[Any, ...], places: Callable[..., Place | None]) -> Pushed:
    time, _, _, number, packed, parent, _, title, code, device = raw[:10]
    name = title if isinstance(title, str) else name_of(title)
    first_write = 10 + (packed % 2**32 >> 3)  # As `core/journal.py` packs it.
    route = device or cpu(0), LANES[packed & 3], bool(packed & 4)
    variables = raw[10:first_write], raw[first_write:]
    return Pushed(time, number, parent, name, *route, *variables, places(code, packed >> 32))


def _decoded(time: int, kind: int, thread: int, subject: int, *rest: Any) -> Entry:
    match kind:
        case entries.STARTED:
            return Started(time, subject, thread)
        case entries.ENDED:
            return Ended(time, subject, thread, OUTCOMES[state.COMPLETED + rest[0]])
        case entries.LOOP:
            return Loop(time, subject, *rest)
        case entries.CHUNK:
            return Chunk(time, subject, thread, rest[0], range(rest[1], rest[2]))
        case entries.WAITED:
            return Waited(time, subject, thread, rest[0], _WAITS[rest[1]])
        case entries.CLAIMED:
            return Claimed(time, rest[1], subject, rest[0], rest[3], rest[4] or "", rest[5])
        case entries.TAKEN:
            return Taken(time, subject, rest[0], bool(rest[1]))
        case entries.FREED:
            return Freed(time, subject)
    content, kernel = rest[3:5]
    if isinstance(content, Split):
        return content._replace(time=time)
    if kernel is None:
        return Noted(time, subject, thread, content)
    return Compiled(time, subject, thread, rest[0], kernel)


def _forget_in_child() -> None:
    """A thread of the parent may have been writing, so its pages are left alone."""
    ctypes.memset(_journal.sheets, 0, ctypes.sizeof(_journal.sheets))
    _journal.dropped = _journal.lock.held = _journal.spare = _journal.spare_count = 0
    turn_off()


kernels.compile_observers.append(_note_compile)
os.register_at_fork(after_in_child=_forget_in_child)
