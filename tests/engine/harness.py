"""Ways to hold operators and threads at a known point, so that tests need no sleeps."""

import contextlib
import ctypes
import gc
import re
import sys
import threading
import time
from concurrent.futures import Future
from pathlib import Path

import pytest

from weftline.engine import Native, OperatorError

TIMEOUT = 20  # Seconds. Only a test that fails waits this long.
WORKER_COUNTS = (1, 2, 4, 8)
HAS_GIL = getattr(sys, "_is_gil_enabled", lambda: True)()

at_every_size = pytest.mark.parametrize("workers", WORKER_COUNTS, indirect=True)
closed_gates = []  # Opened when a test ends, so that one which fails leaves no worker stuck.

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)


def nothing(*args):
    pass


def fail(*args):
    raise ValueError("boom")


def as_native(fn):
    """A Native that calls `fn()`, which lets a test watch the native queue from Python."""

    def call(payload):
        fn()
        return 0

    return Native(_CALLBACK(call))


def as_callable(fn):
    return fn


on_both_queues = pytest.mark.parametrize("wrap", [as_callable, as_native])


class Gate:
    """An asynchronous operator that holds its variables, and no worker, until it is opened."""

    def __init__(self, engine, reads=(), writes=(), **options):
        self._done = Future()
        self._is_open = False
        engine.push_async(self._done.set_result, reads, writes, **options)
        closed_gates.append(self)

    def open(self, error=None):
        if not self._is_open:
            self._is_open = True
            self._done.result(TIMEOUT)(error)


class Blocker:
    """An operator that occupies a worker from when this returns until it is opened."""

    def __init__(self, engine, wrap=as_callable, **options):
        self._started, self._opened = threading.Event(), threading.Event()
        engine.push(wrap(self._block), **options)
        closed_gates.append(self)
        assert self._started.wait(TIMEOUT)

    def _block(self):
        self._started.set()
        self._opened.wait(2 * TIMEOUT)

    def open(self):
        self._opened.set()


def in_thread(fn, *args, **kwargs):
    """A Future for a call on a new thread."""
    future = Future()

    def run():
        try:
            future.set_result(fn(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def blocked_in(fn, *args, **kwargs):
    """Like `in_thread`, but returns only once the call has blocked or ended.

    With preemption off, the new thread gives the GIL back at no other point. With no GIL, the
    kernel is asked, and that cannot tell for a naive engine, whose waits wake every 2 ms.
    """
    if not HAS_GIL and sys.platform != "linux":
        pytest.skip("without the GIL, only /proc shows that a thread has blocked")
    entered = threading.Lock()
    entered.acquire()

    def enter():
        entered.release()
        return fn(*args, **kwargs)

    with switch_interval(1000):
        future = in_thread(enter)
        assert entered.acquire(timeout=TIMEOUT)
    assert HAS_GIL or eventually(lambda: future.done() or others_are_asleep())
    return future


def others_are_asleep():
    """Whether all other threads slept at one moment. None can then be waiting for a brief lock."""
    first, second = _sleepers(), _sleepers()
    return first is not None and first == second


def _sleepers():
    """How often each other thread has been switched out, or None if one is not asleep."""
    switches = {}
    for task in Path("/proc/self/task").iterdir():
        if int(task.name) != threading.get_native_id():
            try:
                status = (task / "status").read_text()
            except OSError:  # It has just ended.
                return None
            if "\nState:\tS" not in status:
                return None
            switches[task.name] = re.findall(r"ctxt_switches:\s*(\d+)", status)
    return switches


@contextlib.contextmanager
def switch_interval(seconds):
    before = sys.getswitchinterval()
    sys.setswitchinterval(seconds)
    try:
        yield
    finally:
        sys.setswitchinterval(before)


def eventually(condition):
    """For a state that announces itself with no event."""
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    return True


def settle(engine):
    """Let all work end, and report none of its failures."""
    assert eventually(lambda: engine.stats()["pending"] == 0)


def raised_by(wait, *variables):
    """The `OperatorError` of a wait, or None."""
    try:
        wait(*variables, timeout=TIMEOUT)
    except OperatorError as error:
        return error
    return None


def reported_by(wait, *variables):
    """The names of the operators whose failures a wait raises."""
    error = raised_by(wait, *variables)
    return [] if error is None else [each.name for each in (error, *error.others)]


def counts(engine):
    """Completed, failed and skipped."""
    stats = engine.stats()
    return stats["completed"], stats["failed"], stats["skipped"]


class Wrapper:
    """An array type from a layer above the engine."""

    def __init__(self, array, var):
        self._array, self.__engine_var__ = array, var

    def __engine_array__(self):
        return self._array


def collect_leftovers():
    """Without the GIL, a collection frees only one link of a chain that several threads made."""
    for _ in range(4 if "t" in sys.abiflags else 1):
        gc.collect(0)
