"""Notices when the engine under test stops making progress, and says what it is stuck on."""

import contextlib
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from weftline.engine import Engine

_LOOKS = 20  # In one spell of patience. Counting looks forgives a process that was held up.
_MOST_LISTED, _MOST_FRAMES = 12, 4

_watched: list[Engine] = []


@contextlib.contextmanager
def watching(engine: Engine) -> Iterator[Engine]:
    """Closes the engine, unless the block raises: it may then be in no state to close."""
    _watched.append(engine)
    try:
        yield engine
        engine.close()
    finally:
        _watched.remove(engine)


def has_hung(finished: threading.Event, patience: float, beat: Callable[[], None]) -> bool:
    """Return when the work has finished, or no operator has begun or ended for `patience` seconds.

    It calls `beat` at each look, since a hang that holds the GIL stops this thread too.
    """
    progress, idle_looks = None, 0
    while idle_looks < _LOOKS:
        if finished.wait(patience / _LOOKS):
            return False
        beat()
        before, progress = progress, [(id(engine), engine.stats()) for engine in [*_watched]]
        idle_looks = idle_looks + 1 if progress == before else 0
    return True


def diagnosis() -> str:
    pending = [record for engine in [*_watched] for record in engine.pending()]
    lines = [f"pending() shows {len(pending)} unfinished operators"]
    for record in pending[:_MOST_LISTED]:
        waits_for = f", waits for {record.waits_for}" if record.waits_for else ""
        lines.append(f"  {record.name} on {record.device}: {record.state}{waits_for}")
    places, frames = defaultdict(list), sys._current_frames()
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and thread.ident in frames:
            stack = traceback.extract_stack(frames[thread.ident], limit=_MOST_FRAMES)
            calls = (f"{Path(at.filename).name}:{at.lineno} {at.name}" for at in reversed(stack))
            places[" < ".join(calls)].append(thread.name)
    for place, names in places.items():
        others = f" and {len(names) - 1} more" if names[1:] else ""
        lines.append(f"{names[0]}{others}: {place}")
    return "\n".join(lines)
