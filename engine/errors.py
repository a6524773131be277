"""The engine's exceptions."""

import concurrent.futures
import contextlib
import pickle
from collections.abc import Callable, Sequence
from typing import Any

from weftline.engine.device import Device

_PLAIN = (str, bytes, int, float, bool, type(None))


class EngineError(RuntimeError):
    """The engine was misused, or work on it failed."""

    __module__ = "weftline.engine"


class DeadlockError(EngineError):
    """A wait that could never end."""

    __module__ = "weftline.engine"


class CancelledError(EngineError, concurrent.futures.CancelledError):
    """Operators were cancelled before they started. `name` and `device` are the earliest's."""

    __module__ = "weftline.engine"

    def __init__(self, message: str = "", name: str = "", device: Device | None = None) -> None:
        super().__init__(message)
        self.name = name
        self.device = device
        self.others: list[EngineError] = []  # Always empty: a real failure is raised in its place.


class OperatorError(EngineError):
    """An operator failed. `__cause__` is what it raised.

    `name` and `device` are the operator's. `others` holds an `OperatorError` for each further
    failure that the same wait reported, in push order, and a `CancelledError` if work was
    cancelled.
    """

    __module__ = "weftline.engine"

    def __init__(
        self,
        message: str,
        name: str = "",
        device: Device | None = None,
        others: Sequence["OperatorError | CancelledError"] = (),
    ) -> None:
        super().__init__(message)
        self.name = name
        self.device = device
        self.others = list(others)

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickling sets each of these as an attribute, which is the one way to restore a cause.
        return type(self), self.args, {**vars(self), "__cause__": _picklable(self.__cause__)}


def summary(error: BaseException) -> str:
    """`ValueError: text`, whatever its `__str__` does."""
    try:
        text = str(error)
    except KeyboardInterrupt:
        raise
    except BaseException:
        text = "<str() failed>"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _picklable(cause: BaseException | None) -> BaseException | None:
    if cause is None or isinstance(cause, OperatorError):  # That one sees to its own cause.
        return cause
    try:
        pickle.loads(pickle.dumps(cause))
    except Exception:
        return EngineError(summary(cause))
    return cause


def twin_of(cause: BaseException) -> Callable[[], BaseException]:
    """Makes exceptions of the same type, with the same arguments if those are plain values."""
    kind, plain = type(cause), all(type(argument) in _PLAIN for argument in cause.args)
    arguments = cause.args if plain else (summary(cause).partition(": ")[2],)

    def make() -> BaseException:
        with contextlib.suppress(Exception):
            twin = kind.__new__(kind, *arguments)  # Its `__init__` may want something else.
            twin.args = arguments
            return twin
        return EngineError(kind.__name__, *arguments)

    return make
