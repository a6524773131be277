"""What users add to a profile: spans, counters, markers, and scopes for memory."""

from __future__ import annotations

import contextlib
import numbers
import sys
import threading
from collections.abc import Iterator
from typing import Any, Self

from weftline.engine import hooks
from weftline.jit.locks import RLock
from weftline.profiler.recordings import Sample, Span, now

_MARKER_SCOPES = ("global", "process", "thread")


@contextlib.contextmanager
def scope(name: str = "<unk>:", append_mode: bool = True) -> Iterator[None]:
    """Arrays and symbols that are made in the block are listed as "name:..." in a memory profile.

    With `append_mode` the name follows those of the enclosing scopes.
    """
    outer = hooks.owner_scope.get() if append_mode else ""
    token = hooks.owner_scope.set(outer + _as_name(name).removesuffix(":") + ":")
    try:
        yield
    finally:
        hooks.owner_scope.reset(token)


class Domain:
    """A category of tasks, frames, counters and markers."""

    __module__ = "weftline.profiler"

    def __init__(self, name: str) -> None:
        self.name = _as_name(name)

    def __str__(self) -> str:
        return self.name

    def new_task(self, name: str) -> Task:
        """A `Task` in this domain."""
        return Task(self, name)

    def new_frame(self, name: str) -> Frame:
        """A `Frame` in this domain."""
        return Frame(self, name)

    def new_counter(self, name: str, value: float | None = None) -> Counter:
        """A `Counter` in this domain."""
        return Counter(self, name, value)

    def new_marker(self, name: str) -> Marker:
        """A `Marker` in this domain."""
        return Marker(self, name)


class _Named:
    def __init__(self, domain: Domain, name: str) -> None:
        if not isinstance(domain, Domain):
            raise TypeError(f"expected a profiler.Domain, got {type(domain).__name__}")
        self.domain, self.name = domain, _as_name(name)

    def __str__(self) -> str:
        return self.name


class _Span(_Named):
    def __init__(self, domain: Domain, name: str) -> None:
        super().__init__(domain, name)
        self._starts: list[tuple[int, int]] = []  # With the thread of each.

    def start(self) -> None:
        """Begin a span. Starts may nest, and may come from several threads."""
        self._starts.append((threading.get_ident(), now()))

    def stop(self) -> None:
        """End this thread's latest start, or else that of any thread."""
        starts, thread = [*self._starts], threading.get_ident()
        if not starts:
            raise RuntimeError(f"{self.name!r} was stopped without having been started")
        latest = next((each for each in reversed(starts) if each[0] == thread), starts[-1])
        self._starts.remove(latest)
        hooks.journal.note(Span(self.name, self.domain.name, latest[1], 0))

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


class Task(_Span):
    """A unit of work, from `start()` to `stop()` or as a `with` block."""

    __module__ = "weftline.profiler"


class Frame(_Span):
    """One turn of something that repeats, such as a training step. It is used as a `Task` is."""

    __module__ = "weftline.profiler"


class Event(_Span):
    """A `Task` that needs no domain. Its category is "event"."""

    __module__ = "weftline.profiler"

    def __init__(self, name: str) -> None:
        super().__init__(Domain("event"), name)


class Counter(_Named):
    """A number that is plotted over time. It starts at 0, and may be negative."""

    __module__ = "weftline.profiler"

    def __init__(self, domain: Domain, name: str, value: float | None = None) -> None:
        super().__init__(domain, name)
        self._value: float = 0
        self._lock = RLock()
        if value is not None:
            self.set_value(value)

    @property
    def value(self) -> float:
        """The number as it stands."""
        return self._value

    def set_value(self, value: float) -> None:
        """Change the number, and record that."""
        with self._lock:
            self._value = _as_number(value)
            hooks.journal.note(Sample(self.name, self.domain.name, 0, self._value))

    def increment(self, value_change: float = 1) -> None:
        """Add to the number."""
        with self._lock:
            self.set_value(self._value + _as_number(value_change))

    def decrement(self, value_change: float = 1) -> None:
        """Subtract from the number."""
        self.increment(-_as_number(value_change))

    def __iadd__(self, value_change: float) -> Self:
        self.increment(value_change)
        return self

    def __isub__(self, value_change: float) -> Self:
        self.decrement(value_change)
        return self


class Marker(_Named):
    """An instant."""

    __module__ = "weftline.profiler"

    def mark(self, scope: str = "process") -> None:
        """`scope` is how far a viewer draws its line: "thread", "process" or "global"."""
        if scope not in _MARKER_SCOPES:
            raise ValueError(f"scope must be one of {', '.join(_MARKER_SCOPES)}; got {scope!r}")
        hooks.journal.note(Sample(self.name, self.domain.name, 0, scope=scope))


def _as_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a name is a string, got {type(name).__name__}")
    return str.__str__(name)


def _as_number(value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"a counter holds a number, got {type(value).__name__}")
    number = int(value) if isinstance(value, numbers.Integral) else float(value)
    if not abs(number) <= sys.float_info.max:
        raise ValueError("a counter's value must be finite, and within the range of a float")
    return number
