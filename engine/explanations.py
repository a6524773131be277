"""Saying in words what is unfinished, for a timeout or at exit."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NoReturn

from weftline.engine.census import Census, Entry, Target
from weftline.engine.core.state import BRIDGE, FIRED, Signal
from weftline.engine.naming import counted
from weftline.jit import memory

if TYPE_CHECKING:
    from weftline.engine.engines import Engine

_MOST_EXAMINED = 1000  # A timeout must not be late for the sake of its message.
_MOST_LISTED = 12
_MOST_AHEAD = 3


def time_out(engine: "Engine", signal: int) -> NoReturn:
    targets = [*map(Target.of, _unfired(signal))] or [Target.of(signal)]
    census = Census(engine._address, most=_MOST_EXAMINED, about=targets)
    entries = census.entries
    if census.is_whole:
        entries = census.needed_for(x for target in targets for x in census.awaited_by(target))
    what = describe(targets[0]) or counted(census.total, "unfinished operator")
    if len(targets) > 1:
        what += f" and {counted(len(targets) - 1, 'other variable')}"
    raise TimeoutError(f"timed out waiting for {what}{listing(entries)}")


def _unfired(address: int) -> Iterator[int]:
    """A wait for several variables has a signal for each."""
    while address:
        signal = memory.view(Signal, address)
        if signal.state != FIRED:
            yield address
        address = signal.variable and signal.next


def describe(target: Target) -> str | None:
    """None for all of an engine's work."""
    if target.owner:
        return "a Future" if memory.carrier_at(target.owner)._is_promise else "a group"
    return None if target.var is None else repr(target.var)


def listing(entries: Sequence[Entry]) -> str:
    """A line for each. Of many it shows those that run, the earliest, and the last."""
    entries = [entry for entry in entries if entry.kind != BRIDGE]
    by_interest = sorted(entries[:-1], key=lambda entry: entry.state != "running")
    shown = sorted([*by_interest[: _MOST_LISTED - 1], *entries[-1:]], key=lambda x: x.sequence)
    lines = [*map(_line, shown)] + ["and more"] * (len(shown) < len(entries))
    return "".join([":" * bool(lines), *(f"\n  {line}" for line in lines)])


def _line(entry: Entry) -> str:
    pushed = f", pushed at {entry.pushed_at}," if entry.pushed_at else ""
    return f"{entry.name!r} on {entry.device}{pushed} {_doing(entry)}"


def _doing(entry: Entry) -> str:
    if entry.state == "running":
        return "has not had its `done` called" if entry.is_asynchronous else "is running"
    ahead = [f"{other.name!r} (for {var!r})" for other, var in entry.ahead.items()]
    if len(ahead) > _MOST_AHEAD:
        ahead[_MOST_AHEAD:] = [f"{len(ahead) - _MOST_AHEAD} more"]
    waits = f"waits for {', '.join(ahead) or 'a worker'}"
    return f"was cancelled, and {waits}" if entry.state == "cancelled" else waits
