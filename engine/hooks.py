"""What a layer on top of the engine needs from it. See docs/layers.md."""

import contextlib
import contextvars
import ctypes
import itertools
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from weftline.engine import compiled, cuda, journal
from weftline.engine.core import layers
from weftline.engine.couriers import call_back
from weftline.engine.dependencies import vars_of
from weftline.engine.device import Device, check_device
from weftline.engine.naming import Described, Label, described, name_of, owner_scope, wrappers
from weftline.engine.options import check_integer
from weftline.engine.staffing import start_thread
from weftline.engine.variables import Var, empty_var, parts_of
from weftline.jit.gpus import Card

if TYPE_CHECKING:
    from weftline.engine.graphs import Graph

__all__ = [
    "Allocation",
    "AllocationEvent",
    "Label",
    "OperatorEvent",
    "add_listener",
    "capturing",
    "card_of",
    "current_scope",
    "described",
    "empty_var",
    "journal",
    "name_scope",
    "owner_scope",
    "pass_over",
    "remove_listener",
    "start_thread",
    "writes_pushed",
]

capturing: Callable[[], "Graph | None"] = compiled.library.builtins(
    layers.capturing, "capturing", "capturing()\n--\n\nThe graph that this thread records, or None."
).bound_to(ctypes.addressof(compiled.runtime))


def card_of(device: Device) -> Card:
    """What a layer needs to keep arrays on a GPU, and to compile for it. An absent one raises."""
    if not isinstance(device, Device) or device.kind != "gpu":
        raise TypeError(f"expected a device such as engine.gpu(0), got {device!r}")
    return cuda.card(device.index)


def writes_pushed(holder: object) -> int:
    """A count that grows as each write to these variables is pushed, before any of it has run."""
    if type(holder) is Var and not hasattr(holder, "_parts"):
        return holder._writes_pushed  # type: ignore[no-any-return]
    return sum(x._writes_pushed for var in vars_of(holder) for x in {var, *parts_of(var)})


class OperatorEvent(NamedTuple):
    """An operator has ended. Times are seconds of `CLOCK_MONOTONIC`, or None if it did not run."""

    name: str
    device: Device
    lane: str
    reads: tuple[Var, ...]
    writes: tuple[Var, ...]
    pushed_at: str
    outcome: str  # "completed", "failed" or "skipped"
    worker: str | None
    pushed: float
    start: float | None
    end: float | None


class Allocation:
    """Tells listeners and the profiler that a layer holds some memory, until `release()`."""

    def __init__(self, nbytes: int, device: Device | None = None, name: str = "") -> None:
        if check_integer("nbytes", nbytes) < 0:
            raise ValueError(f"nbytes must be 0 or more, got {nbytes}")
        self.nbytes, self.device, self.name = int(nbytes), check_device(device), name
        self.scope = current_scope()
        self._unreleased = [True]
        self._block = -next(_allocations)  # No address is negative.
        owner = ":".join([*self.scope, str(name or "allocation")])
        self._is_journaled = journal.note_block(self._block, self.nbytes, owner, self.device)
        self._tell(self.nbytes)

    def release(self) -> None:
        """Releasing again does nothing."""
        with contextlib.suppress(IndexError):
            self._unreleased.pop()
            if self._is_journaled:
                journal.note_free(self._block)
            self._tell(-self.nbytes)

    def _tell(self, change: int) -> None:
        for listener in [*_listeners]:
            now = time.clock_gettime(time.CLOCK_MONOTONIC)
            call_back(listener, AllocationEvent(self, change, now))


class AllocationEvent(NamedTuple):
    allocation: Allocation
    change: int  # In bytes: negative for a release.
    time: float


Listener = Callable[[OperatorEvent | AllocationEvent], object]

_listeners: list[Listener] = []
_allocations = itertools.count(1)
_scope: contextvars.ContextVar[tuple[str, ...]] = contextvars.ContextVar("weftline.scope")


def add_listener(listener: Listener) -> None:
    """Call `listener(event)`, on any thread, for each later allocation and operator."""
    if not callable(listener):
        raise TypeError(f"a listener must be callable, got {type(listener).__name__}")
    _listeners.append(listener)
    compiled.runtime.has_listeners = True


def remove_listener(listener: Listener) -> None:
    """Undo `add_listener`. Raises ValueError for one that is not listening."""
    if listener not in _listeners:
        raise ValueError(f"{listener!r} is not listening")
    _listeners.remove(listener)
    compiled.runtime.has_listeners = False
    if _listeners:  # Asked afterwards, in case another thread is adding one.
        compiled.runtime.has_listeners = True


def name_scope(name: str) -> contextlib.AbstractContextManager[None]:
    """Operators pushed in the `with` block, and what they push, are named "name/their name"."""
    if not isinstance(name, str):
        raise TypeError(f"a scope's name is a string, got {type(name).__name__}")
    return _in_scope(name)


@contextlib.contextmanager
def _in_scope(name: str) -> Iterator[None]:
    compiled.runtime.has_scopes = True
    token = _scope.set((*current_scope(), name))
    try:
        yield
    finally:
        _scope.reset(token)


def current_scope() -> tuple[str, ...]:
    """The names of the enclosing scopes, outermost first."""
    return _scope.get(())


def _name_in_scope(scope: tuple[str, ...], callee: object, given: str | None = None) -> str:
    name = "/".join([*scope, name_of(callee, given)])
    return described(name, given) if isinstance(given, Described) else name


def pass_over(package: str) -> None:
    """Have "Pushed at" name the line that called into this package or module, not one inside it."""
    if not isinstance(package, str):
        raise TypeError(f"expected the name of a package, got {type(package).__name__}")
    wrappers.packages.append(package)
    wrappers.clear()
    compiled.runtime.wrappers += 1
