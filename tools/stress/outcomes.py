"""Reads an exception into an event: which operators it blames, and what else went wrong."""

import os
import re
import traceback
from concurrent.futures import CancelledError

from weftline.engine import DeadlockError, OperatorError
from weftline.tools.stress.history import Event

_BLAME = re.compile(r"^Operator '(\d+)' failed", re.MULTILINE)


class Abandoned(Exception):
    """What the body of a group raises."""


def record(event: Event, error: BaseException) -> None:
    """No reference to the exception is kept, since its traceback would keep Futures alive."""
    noted = [int(n) for note in getattr(error, "__notes__", ()) for n in _BLAME.findall(note)]
    if isinstance(error, OperatorError | CancelledError):
        for each in (error, *getattr(error, "others", ())):
            if isinstance(each, CancelledError):
                event.cancelled += 1
            else:
                _blame(event, [int(each.name)], each.__cause__)
    elif isinstance(error, KeyboardInterrupt | Abandoned | DeadlockError):
        # F8 makes notes of a group's failures. An interrupt may also land on an error in flight.
        _blame(event, noted, None)
        if error.__context__ is not None:
            record(event, error.__context__)
        _note_error(event, error)
    elif noted:  # F9: the original exception. Failures that share it (F6) each leave a note.
        _blame(event, noted, error)
    else:
        _note_error(event, error)


def _note_error(event: Event, error: BaseException) -> None:
    event.error = type(error).__name__
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name != "_ring":  # The signal handler.
            event.place = f"{os.path.basename(frame.f_code.co_filename)}:{line}"


def _blame(event: Event, numbers: list[int], cause: BaseException | None) -> None:
    event.failures += tuple(numbers)
    event.causes += (str(cause),) * len(numbers)
