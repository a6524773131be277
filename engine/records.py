"""What Python knows about one failure, and the message that it makes of that."""

import contextlib
import ctypes
import os
import time
import traceback
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

from weftline.engine import cuda
from weftline.engine.core.sync import SECOND
from weftline.engine.crews import Crew
from weftline.engine.device import Device, cpu
from weftline.engine.errors import CancelledError, EngineError, OperatorError, summary, twin_of
from weftline.engine.naming import Label, Place, counted, name_of, place_in, variant_of

_OUR_FOLDER = os.path.dirname(__file__) + os.sep
_ABOUT_ARGUMENTS = "An operator's arguments go in args=(...); what follows fn is reads and writes."


class Parts(NamedTuple):
    """The Python objects that the core hands over with a failure."""

    callee: object
    name: str | None
    device: Device | None
    code: CodeType | None
    error: BaseException | None
    inherited: "Record | None"


class _Anchor:
    """Lets an exception be found while it lives. Most cannot be weakly referenced themselves."""

    def __init__(self, cause: BaseException) -> None:
        self.cause = cause

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()


def _nothing() -> None:
    pass


class Record:
    """The core's failure keeps this alive for as long as any variable carries its poison.

    The collector cannot see that link, so a record must lead to nothing of the user's. In
    particular it does not hold the cause, whose traceback may lead back to the variable.
    """

    def __init__(self, failure: Any, parts: Parts, cause: BaseException, crew: Crew | None) -> None:
        self.address = ctypes.addressof(failure)
        self.sequence: int = failure.sequence
        self.epoch: int = failure.epoch
        self.thread: int = failure.origin.thread
        self.name = name_of(parts.callee, parts.name)
        self.device = cpu(0) if parts.device is None else parts.device
        self.cancelled: int = failure.cancelled  # How many operators, if that is what it is.
        self.is_claimed = False  # The group or Future that owns it has raised it.
        self.was_caught = False  # By an operator, which is no news for a `waitall` under way.
        self.ledger: Callable[[], Any] = _nothing  # These two are weak references.
        self.evidence: Callable[[], Any] = _nothing
        self._note = ""
        self._failure = failure
        self._summary = summary(cause)
        self.twin = twin_of(cause)
        self._anchor: weakref.ref[_Anchor] | None = None
        self._stack: list[Place] = parts.inherited._stack if parts.inherited else _stack_of(cause)
        self._lacked_arguments = not self._stack and _lacks_arguments(self._summary)
        self._pushed_at = place_in(parts.code, failure.origin.offset)
        self._made_at = parts.name.made_at if isinstance(parts.name, Label) else None
        self._runner = "the pushing thread"
        if crew is not None and failure.worker:
            self._runner = f"worker {crew.name_of(failure.worker)}"

    def remember(self, cause: BaseException, may_be_blamed: bool) -> None:
        """If the failure may be raised again, let it be this object while anyone holds it."""
        if self._failure.voided or may_be_blamed:
            self._anchor = weakref.ref(vars(cause).setdefault("_weftline_anchor", _Anchor(cause)))

    @property
    def cause(self) -> BaseException:
        """The original if it can still be found."""
        holder = self.evidence() or (self._anchor and self._anchor())
        return holder.cause if holder else self.twin()

    def add_note(self, cause: BaseException) -> None:
        """For a Future, which raises the cause itself. Only the first call adds one."""
        self._note = self._note or str(self.error(cause))
        with contextlib.suppress(Exception):
            if not any(note is self._note for note in getattr(cause, "__notes__", ())):
                cause.add_note(self._note)

    def cancellation(self, count: int) -> CancelledError:
        pushed = f", pushed at {self._pushed_at}" if self._pushed_at else ""
        first = f"{self.name!r} on {self.device}{pushed}"
        what = first if count == 1 else f"{counted(count, 'operator')}, from {first}"
        return CancelledError(f"cancelled before starting: {what}", self.name, self.device)

    def error(self, cause: BaseException) -> OperatorError | CancelledError:
        """The caller keeps the core's failure alive."""
        if self.cancelled:
            return self.cancellation(self.cancelled)
        place = self._stack[0] if self._stack else self._pushed_at
        clock = time.strftime("%H:%M:%S", time.localtime(self._failure.time / SECOND))
        count = self._failure.skipped
        skipped = "1 dependent operator was" if count == 1 else f"{count} dependent operators were"
        lines = [
            f"[{clock}] {f'{place.position}: ' if place else ''}{self._summary}",
            f"Operator {self.name!r} failed on {self.device}; {skipped} skipped.",
            *([_ABOUT_ARGUMENTS] if self._lacked_arguments else []),
            "Stack trace:",
            *(f"  [bt] ({at}) {frame}" for at, frame in enumerate([*self._stack, self._runner])),
            *(["Made at:", f"  {self._made_at}"] if self._made_at else []),
            "Pushed at:",
            f"  {self._pushed_at or 'a thread that runs no Python code'}",
        ]
        error = OperatorError("\n".join(lines), self.name, self.device)
        error.__cause__ = cause
        return error


def cause_of(failure: Any, parts: Parts) -> BaseException:
    if failure.cancelled:
        return CancelledError("the operator was cancelled before it started")
    if parts.error is not None:
        return parts.error
    if parts.inherited is not None:
        return parts.inherited.cause
    if failure.driver_call:
        return cuda.error_from(failure.status, ctypes.string_at(failure.driver_call).decode())
    if variant := variant_of(parts.callee):
        return variant.exception(failure.fault)
    if failure.message:
        return EngineError(ctypes.string_at(failure.message).decode(errors="replace"))
    if failure.status:
        return EngineError(f"the native function returned status {failure.status}")
    return EngineError("`done` was dropped without being called")


def _lacks_arguments(summarised: str) -> bool:
    return summarised.startswith("TypeError") and " required positional argument" in summarised


def _stack_of(cause: BaseException) -> list[Place]:
    """Innermost first, without the engine's own frames."""
    frames = [*traceback.walk_tb(cause.__traceback__)][::-1]
    places = (Place(f.f_code.co_filename, line, f.f_code.co_name) for f, line in frames)
    return [place for place in places if not place.filename.startswith(_OUR_FOLDER)]
