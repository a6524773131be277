"""An engine's table of C functions, and what they leave to Python."""

from __future__ import annotations

import ctypes
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from weftline.engine import compiled, journal, threads
from weftline.engine.core import state as core
from weftline.engine.core.foreign import calls, handles, pushes, roster, state, visits, waits
from weftline.engine.core.sync import FOREVER, SECOND
from weftline.engine.dependencies import vars_of
from weftline.engine.engines import open_engines
from weftline.engine.errors import CancelledError, OperatorError
from weftline.engine.variables import Var, state_of
from weftline.engine.workers import LANES
from weftline.jit import memory
from weftline.jit.lowlevel import Library, sizeof
from weftline.jit.markers import Compilable

if TYPE_CHECKING:
    from weftline.engine.engines import Engine

_ENTRIES: list[Compilable] = [
    *(handles.new_var, handles.vars_of, handles.var_object, handles.release_var, handles.define),
    *(pushes.push, calls.complete, waits.wait, waits.waitall),
]
_NAME = ctypes.create_string_buffer(b"weftline.c_api")  # A capsule does not copy it.
_PATIENCE = 1.0  # Seconds, at exit, for C's threads to leave Python.

_library = Library(
    [*_ENTRIES, calls.run, handles.leave_to_waiter, roster.prepare, visits.shut],
    decided_by=[Path(core.__file__).parent],
)
_leave_to_waiter = _library.callable(handles.leave_to_waiter)
_new_capsule = memory.python_function("PyCapsule_New", ctypes.py_object, *[ctypes.c_void_p] * 3)
_drop_reference = memory.python_function("Py_DecRef", None, ctypes.py_object)
_helpers: dict[Engine, Helper] = {}

if _error := _library.callable(roster.prepare)(ctypes.byref(threads.roster)):
    raise OSError(_error, os.strerror(_error))
memory.immortal((_NAME, threads.roster))
compiled.runtime.run_foreign = _library.address(calls.run)


def capsule_for(engine: Engine) -> object:
    helper = _helpers.get(engine) or _helpers.setdefault(engine, Helper(engine))
    return _new_capsule(ctypes.addressof(helper.table), _NAME, None)


class Function(memory.carrier(state.Function)):  # type: ignore[misc]
    """The callee of the operators of one definition."""

    def __init__(self, name: str) -> None:
        self.__name__ = name


class Helper:
    """The core calls its methods with the address of their arguments. See `visits.ask`."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.table = table = memory.allocate(state.Table)
        table.version, table.size = state.VERSION, sizeof(state.Api)
        for entry in _ENTRIES:
            setattr(table, entry.__name__, _library.address(entry))
        table.runtime = ctypes.addressof(compiled.runtime)
        table.roster = ctypes.addressof(threads.roster)
        table.clear_at = engine._ledger.news_if_clear()
        memory.pin(table, {"engine": engine, "helper": self})

    def new_var(self, at: int) -> None:
        name, flags = words = _words(at, 2)
        if flags & ~(state.EMPTY | state.NO_POISON):
            raise ValueError(f"unknown flags for a variable: {flags:#x}")
        var = Var(_text(name), empty=bool(flags & state.EMPTY), poison=not flags & state.NO_POISON)
        words[0] = _handle_to(var)

    def vars_of(self, at: int) -> None:
        holder, found, count = _words(at, 3)
        if not (holder and count):
            raise ValueError("vars_of needs an object and a count, but got NULL")
        variables, counts = vars_of(memory.object_at(holder)), _words(count, 1)
        room, counts[0] = counts[0] if found else 0, len(variables)
        if room < len(variables):
            raise ValueError(
                f"the object has {len(variables)} variables, and there is room for {room}"
            )
        for position, var in enumerate(variables):
            _words(found, len(variables))[position] = _handle_to(var)

    def release_var(self, at: int) -> None:
        """Operators of another engine, or of one that is still closing, may have borrowed it."""
        (address,) = _words(at, 1)
        owner = open_engines.get(memory.view(core.Variable, address).engine)
        if owner is None or not _leave_to_waiter(owner._address, address):
            _drop_reference(memory.carrier_at(address))
        elif owner._scheduler.is_closed:  # It may have collected for the last time.
            compiled.collect(owner._address)

    def define(self, at: int) -> None:
        words = _words(at, 1)
        if not words[0]:
            raise ValueError("the definition is NULL")
        given = memory.view(state.Definition, words[0])
        if bool(given.run) == bool(given.start):
            raise ValueError("a definition needs exactly one of `run` and `start`")
        device, lane = memory.object_at(given.device), _text(given.lane) or LANES[0]
        callee = Function(_text(given.name) or f"native_{given.run or given.start:#x}")
        function = memory.payload(state.Function, callee)
        function.queue, function.lane_number = self._engine._route(device, lane, False)
        function.run, function.start, function.deleter = given.run, given.start, given.deleter
        function.table, function.runs_always = ctypes.addressof(self.table), bool(given.always)
        memory.pin(function, {"lane": lane} | ({} if device is None else {"device": device}))
        memory.immortal(callee)
        words[0] = ctypes.addressof(function)

    def wait(self, at: int) -> None:
        first, count, write, timeout = _words(at, 4)
        variables = map(memory.carrier_at, _words(first, count) if count else ())
        self._engine.wait(*variables, write=bool(write), timeout=_in_seconds(timeout))

    def waitall(self, at: int) -> None:
        self._engine.waitall(_in_seconds(_words(at, 1)[0]))

    def conclude_wait(self, at: int) -> None:
        news, first_signal = _words(at, 2)
        self._engine._ledger.raise_found(first_signal, self._engine._ledger.bulletin_at(news))

    def conclude_waitall(self, at: int) -> None:
        (news, epoch), ledger = _words(at, 2), self._engine._ledger
        try:
            self._engine._courier.deliver(patiently=True)
            ledger.raise_drained(epoch, ledger.bulletin_at(news))
        finally:
            self.table.clear_at = ledger.news_if_clear()

    def explain(self, error: BaseException) -> tuple[int, bytes, bool]:
        """A status, a message with all that a `waitall` reports, and whether it is Ctrl-C."""
        errors = (error, *getattr(error, "others", ()))
        lines = [f"{type(each).__name__}: {each}" for each in errors]
        if len(errors) > 1:  # First, since the message may be cut short.
            lines.insert(0, f"{len(errors)} failures:")
        encoded = "\n".join(lines).replace("\0", " ").encode(errors="replace")
        whole_characters = encoded[: state.MESSAGE_SIZE - 1].decode(errors="ignore").encode()
        return _status_of(error), whole_characters, isinstance(error, KeyboardInterrupt)


def _status_of(error: BaseException) -> int:
    if isinstance(error, OperatorError | CancelledError):
        return state.FAILED
    from_handler = threads.is_main() and not isinstance(error, Exception)
    if isinstance(error, KeyboardInterrupt) or from_handler:
        return state.INTERRUPTED
    return state.TIMED_OUT if isinstance(error, TimeoutError) else state.REFUSED


def _words(address: int, count: int) -> Any:
    return (ctypes.c_int64 * count).from_address(address)


def _text(address: int) -> str | None:
    return ctypes.string_at(address).decode(errors="replace") if address else None


def _in_seconds(nanoseconds: int) -> float | None:
    return None if nanoseconds == FOREVER else nanoseconds / SECOND


def _handle_to(var: Var) -> int:
    memory.immortal(var)  # Until `release_var`.
    return ctypes.addressof(state_of(var))


def _shut() -> None:
    shut, give_up = _library.callable(visits.shut), time.monotonic() + _PATIENCE
    for helper in [*_helpers.values()]:
        while shut(ctypes.byref(helper.table)) and time.monotonic() < give_up:
            time.sleep(0.001)


def _reopen() -> None:
    for helper in _helpers.values():
        helper.table.is_shut = helper.table.visitors = helper.table.clear_at = 0


journal.at_exit.append(_shut)
os.register_at_fork(after_in_child=_reopen)
