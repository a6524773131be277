"""Ctrl-C, a finalizer or a signal handler can cut in at any line of the engine's Python face.

Each test tries every such line in turn, through the tracing hook.
"""

import _thread
import contextlib
import itertools
import linecache
import os
import queue
import sys
import threading

import numpy as np
import pytest

from tests.engine.harness import in_thread
from weftline import engine
from weftline.engine import staffing

TIMEOUT = 20
FACE = os.path.dirname(engine.__file__)
FACE_AND_THREADING = FACE, threading.__file__


class CutIn:
    """Calls `action` before the given line, counting those that this thread runs under `paths`."""

    def __init__(self, step, action, paths):
        self._steps, self._action, self.happened = itertools.count(-step), action, False
        self._paths, self._unwinding = paths, False

    def _trace(self, frame, event, argument):
        if not frame.f_code.co_filename.startswith(self._paths):
            return None
        # Python looks for signals only once an exception that is unwinding has been caught.
        was_unwinding, self._unwinding = self._unwinding, event == "exception"
        # Nor does it between the end of a `with` block and its `__exit__`, which is on this line.
        is_with = linecache.getline(frame.f_code.co_filename, frame.f_lineno).split()[:1] == [
            "with"
        ]
        if event == "line" and not (was_unwinding or is_with) and next(self._steps) == 0:
            self.happened = True
            self._action()
        return self._trace

    def __enter__(self):
        self._outer = sys.gettrace()
        sys.settrace(self._trace)

    def __exit__(self, *exception):
        sys.settrace(self._outer)


def at_every_line(action, paths=FACE):
    for step in itertools.count():
        cut = CutIn(step, action, paths)
        yield cut
        if not cut.happened:
            assert step > 2
            return


def press_ctrl_c():
    raise KeyboardInterrupt


def fail():
    raise ValueError("expected")


def delivers_failure(wait):
    """Whether the failure came out of the call, itself or as the context of an interrupt."""
    try:
        wait()
    except engine.OperatorError:
        return True
    except KeyboardInterrupt as interrupt:
        return isinstance(interrupt.__context__, engine.OperatorError)
    return False


@pytest.fixture(params=["wait", "waitall"])
def wait_for(request):
    def wait_for(e, var):
        return e.wait(var, timeout=TIMEOUT) if request.param == "wait" else e.waitall(TIMEOUT)

    return wait_for


def assert_poison_is_lifted(e, var):
    version = var.version
    e.push(int, writes=[var])
    e.waitall(TIMEOUT)
    assert var.version == version + 1


def test_an_interrupted_wait_neither_loses_a_failure_nor_leaves_its_poison(wait_for):
    with engine.Engine(workers=1) as e:
        for cut in at_every_line(press_ctrl_c):
            var = engine.Var()
            e.push(fail, writes=[var])
            with cut:
                first = delivers_failure(lambda: wait_for(e, var))  # noqa: B023
            assert delivers_failure(lambda: e.waitall(TIMEOUT)) or first
            assert_poison_is_lifted(e, var)


def test_a_wait_that_cuts_into_another_still_delivers_the_failure(wait_for):
    with engine.Engine(workers=1) as e:
        inner = []
        for cut in at_every_line(lambda: inner.append(delivers_failure(e.waitall))):
            var = engine.Var(empty=True)
            e.push(fail, writes=[var])
            inner.clear()
            with cut:
                outer = delivers_failure(lambda: wait_for(e, var))  # noqa: B023
            assert outer or inner == [True]
            assert_poison_is_lifted(e, var)


def test_an_interrupted_done_never_strands_its_operator():
    with engine.Engine(mode="naive") as e:
        for cut in at_every_line(press_ctrl_c):
            with contextlib.suppress(KeyboardInterrupt, engine.OperatorError), cut:
                e.push_async(lambda done: done())
            delivers_failure(lambda: e.waitall(TIMEOUT))
            assert e.stats()["pending"] == 0


@pytest.fixture
def patient_starts(monkeypatch):
    """On a busy machine an interrupted start could otherwise outlast the test's look at it."""
    monkeypatch.setattr(staffing, "_PATIENCE", TIMEOUT)


@pytest.mark.usefixtures("patient_starts")
@pytest.mark.parametrize("cuts_in_with", ["ctrl-c", "push"])
def test_a_pool_whose_start_is_cut_into_has_exactly_its_threads(cuts_in_with):
    before, engines = set(threading.enumerate()), []
    action = press_ctrl_c if cuts_in_with == "ctrl-c" else lambda: engines[-1].push(int)
    for cut in at_every_line(action, FACE_AND_THREADING):
        engines.append(e := engine.Engine(workers=2))
        with contextlib.suppress(KeyboardInterrupt), cut:
            e.push(int)
        together = threading.Barrier(2, timeout=TIMEOUT)
        e.push(together.wait)
        e.push(together.wait)
        e.close()
        assert set(threading.enumerate()) <= before


@pytest.mark.usefixtures("patient_starts")
def test_a_thread_whose_start_is_interrupted_runs_or_is_unknown():
    for cut in at_every_line(press_ctrl_c, FACE_AND_THREADING):
        ran = []
        thread = threading.Thread(target=ran.append, args=[True], daemon=True)
        with contextlib.suppress(KeyboardInterrupt), cut:
            engine.hooks.start_thread(thread)
        if thread.ident is not None:
            thread.join(TIMEOUT)
            assert ran == [True]
        assert thread not in threading.enumerate()
    with pytest.raises(RuntimeError, match="only be started once"):
        engine.hooks.start_thread(thread)


def test_ctrl_c_does_not_wait_for_a_start_that_is_held_up():
    class HeldUp(threading.Thread):
        def start(self):
            entered.set()
            was_let_go.put(let_go.wait(TIMEOUT))

    def press_once_held_up(frame, event, argument):
        if event == "c_return" and argument is _thread.start_new_thread:
            assert entered.wait(TIMEOUT)
            press_ctrl_c()

    entered, let_go, was_let_go = threading.Event(), threading.Event(), queue.Queue()
    sys.setprofile(press_once_held_up)
    try:
        with pytest.raises(KeyboardInterrupt):
            engine.hooks.start_thread(HeldUp())
    finally:
        sys.setprofile(None)
        let_go.set()
    assert was_let_go.get(timeout=TIMEOUT)


def test_an_interrupted_submit_does_not_hold_up_another_threads_shutdown():
    with engine.Engine(workers=1) as e:
        for cut in at_every_line(press_ctrl_c, FACE_AND_THREADING):
            executor = engine.Executor(engine=e)
            with contextlib.suppress(KeyboardInterrupt), cut:
                executor.submit(int)
            in_thread(executor.shutdown).result(TIMEOUT)
            with pytest.raises(RuntimeError, match="after shutdown"):
                executor.submit(int)


def test_shuffle_mode_can_be_waited_for_after_its_first_push_is_interrupted():
    for cut in at_every_line(press_ctrl_c):
        with engine.Engine(mode="shuffle") as e:
            with contextlib.suppress(KeyboardInterrupt), cut:
                e.push(int)
            e.push(int, writes=[var := engine.Var()])
            e.wait(var, timeout=TIMEOUT)
            assert var.version == 1


def test_aliases_that_are_registered_inside_one_another_share_a_variable():
    buffers, inner = [], []

    def register_alias():
        inner.append(np.frombuffer(buffers[-1], np.uint8))
        engine.vars_of(inner[-1])

    for cut in at_every_line(register_alias):
        buffers.append(bytearray(400))
        outer = np.frombuffer(buffers[-1], np.uint8)
        with cut:
            found = engine.vars_of(outer)
        later = np.frombuffer(buffers[-1], np.uint8)
        for alias in [later, *inner[-1:]] if cut.happened else [later]:
            assert set(found) & set(engine.vars_of(alias))
        inner.append(outer)  # Kept, so that no later step has dead arrays to clear.
