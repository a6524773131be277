"""Running a generator's first step so that its frame, if a traceback keeps it, has no caller."""

import contextlib
import sys
import threading
from collections.abc import Generator
from typing import Any

# That version resumes a generator to close it, and the frame then remembers who did so.
_CLOSING_LINKS_FRAMES = sys.version_info[:2] == (3, 12)


def _close_each() -> Generator[None, Any, None]:
    while True:
        (yield).close()


class _Closer(threading.local):
    """It stays suspended, so its own frame leads nowhere."""

    def __init__(self) -> None:
        self.generator = _close_each()
        next(self.generator)


_closer = _Closer()


def run_detached(step: Generator[None, None, None]) -> None:
    next(step)
    if _CLOSING_LINKS_FRAMES:
        if _closer.generator.gi_frame is None:  # type: ignore[attr-defined]
            _Closer.__init__(_closer)  # A Ctrl-C ended it.
        with contextlib.suppress(ValueError):  # A signal handler has cut into it.
            _closer.generator.send(step)
