"""Waiting for spinning threads to sleep, so that no round pays for the one before it."""

import contextlib
import threading
import time
from collections.abc import Sequence
from pathlib import Path

_PROCESSES = Path("/proc")
_POLL = 0.001
_BLIND_PAUSE = 0.25  # Of the usual runtimes, LLVM's OpenMP spins the longest: 200 ms.


def wait_until_idle(processes: Sequence[int], patience: float = 10) -> None:
    """Return once the caller is the only runnable thread of these processes, at two looks running.

    A thread's state tells more than CPU time does, which stands still while a spinner waits for a
    core.
    """
    if not (_PROCESSES / "self/task").is_dir():
        time.sleep(_BLIND_PAUSE)
        return
    deadline, idle_looks = time.monotonic() + patience, 0
    while idle_looks < 2:
        time.sleep(_POLL)
        idle_looks = 0 if any(map(_has_runnable_thread, processes)) else idle_looks + 1
        if idle_looks == 0 and time.monotonic() > deadline:
            raise TimeoutError(
                f"threads are still running {patience} s after a round, which would slow the next "
                "one; OMP_WAIT_POLICY=active does this"
            )


def _has_runnable_thread(process: int) -> bool:
    caller = str(threading.get_native_id())
    with contextlib.suppress(FileNotFoundError):
        for thread in (_PROCESSES / f"{process}/task").iterdir():
            with contextlib.suppress(OSError):  # The thread has ended.
                state = (thread / "stat").read_bytes().rpartition(b") ")[2][:1]
                if state == b"R" and thread.name != caller:
                    return True
    return False
