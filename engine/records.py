"""What Python knows about one failure, and the message that it makes of that."""

import copy
import functools
import os
import time
import traceback
from types import CodeType
from typing import Any, NamedTuple

from weftline.engine.core.state import Failure
from weftline.engine.device import Device, cpu
from weftline.engine.errors import EngineError, OperatorError, summary
from weftline.engine.pools import Queue
from weftline.jit import BoundKernel, memory
from weftline.jit.kernels import bound_parts
from weftline.jit.variant import Variant

_OUR_FOLDER = os.path.dirname(__file__) + os.sep


class Place(NamedTuple):
    filename: str
    line: int
    function: str

    @property
    def position(self) -> str:
        try:
            here = os.getcwd() + os.sep
        except OSError:
            here = ""
        return f"{self.filename.removeprefix(here)}:{self.line}"

    def __str__(self) -> str:
        return f"{self.position} in {self.function}"


class Record:
    """The core's failure keeps this alive for as long as any variable carries its poison."""

    def __init__(self, address: int, queue: Queue) -> None:
        failure = memory.view(Failure, address)
        origin = failure.origin
        callee = memory.object_at(origin.callee)
        callee = bound_parts(callee)[0] if type(callee) is BoundKernel else callee
        self.address = address
        self.sequence: int = failure.sequence
        self.epoch: int = failure.epoch
        self.thread: int = origin.thread
        self.name: str = memory.object_at(origin.name) or _name_of(callee)
        self.device: Device = memory.object_at(origin.device) or cpu(0)
        self.skipped = 0
        self.cause = _cause(failure, callee)
        self._time: float = failure.time / 1e9
        self._stack = _stack_of(self.cause)
        self._pushed_at = _place_in(memory.object_at(origin.code), origin.offset)
        worker = queue.threads.get(failure.worker)
        self._runner = f"worker {worker.name}" if worker else "the pushing thread"

    def close(self) -> None:
        """On being reported. From here on, the errors that were raised own the cause."""
        failure = memory.view(Failure, self.address)
        self.skipped = failure.skipped
        if failure.voided:  # It will be raised again, but its frames may hold its own variable.
            traceback.clear_frames(self.cause.__traceback__)
        else:
            self.cause = _detached(self.cause)

    def error(self, cause: BaseException) -> OperatorError:
        place = self._stack[0] if self._stack else self._pushed_at
        clock = time.strftime("%H:%M:%S", time.localtime(self._time))
        skipped = (
            "1 dependent operator was"
            if self.skipped == 1
            else f"{self.skipped} dependent operators were"
        )
        lines = [
            f"[{clock}] {f'{place.position}: ' if place else ''}{summary(cause)}",
            f"Operator {self.name!r} failed on {self.device}; {skipped} skipped.",
            "Stack trace:",
            *(f"  [bt] ({at}) {frame}" for at, frame in enumerate([*self._stack, self._runner])),
            "Pushed at:",
            f"  {self._pushed_at or 'a thread that runs no Python code'}",
        ]
        error = OperatorError("\n".join(lines), self.name, self.device)
        error.__cause__ = cause
        return error


def record_of(failure_address: int) -> Record | None:
    record: Record | None = memory.object_at(memory.view(Failure, failure_address).record)
    return record


def _cause(failure: Any, callee: object) -> BaseException:
    if failure.error:
        error: BaseException = memory.object_at(failure.error)
        return error
    if failure.inherited and (earlier := record_of(failure.inherited)):
        return earlier.cause
    if isinstance(callee, Variant):
        return callee.exception(failure.fault)
    return EngineError(f"the native function returned status {failure.status}")


def _name_of(callee: object) -> str:
    while isinstance(callee, functools.partial):
        callee = callee.func
    try:
        name = callee.name if isinstance(callee, Variant) else callee.__name__  # type: ignore[attr-defined]
    except Exception:
        name = None
    return name if isinstance(name, str) else type(callee).__name__


def _stack_of(cause: BaseException) -> list[Place]:
    """Innermost first, without the engine's own frames."""
    frames = [*traceback.walk_tb(cause.__traceback__)][::-1]
    places = (Place(f.f_code.co_filename, line, f.f_code.co_name) for f, line in frames)
    return [place for place in places if not place.filename.startswith(_OUR_FOLDER)]


def _place_in(code: CodeType | None, offset: int) -> Place | None:
    if code is None:
        return None
    line = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
    return Place(code.co_filename, line or code.co_firstlineno, code.co_name)


def _detached(cause: BaseException) -> BaseException:
    """A twin without the traceback, whose frames hold the operator's arguments."""
    try:
        twin = copy.copy(cause)
    except Exception:
        twin = cause
    return EngineError(summary(cause)) if twin is cause else twin
