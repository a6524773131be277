"""L3: Ctrl-C at any line of `submit`, a Future, a group, a replay or `cancel` loses nothing."""

import concurrent.futures
import contextlib
import contextvars
import traceback

import pytest

from tests.engine.harness import TIMEOUT, Gate, fail, nothing, reported_by, settle
from tests.engine.outcomes import error_of, in_every_mode, notes_of, with_one_worker
from tests.engine.test_cutting_in import at_every_line, press_ctrl_c
from weftline.engine import CancelledError, Group, OperatorError, Var


def test_an_interrupted_submit_is_queued_whole_or_not_at_all(engine):
    for cut in at_every_line(press_ctrl_c):
        v, before = Var(), engine.stats()["pushed"]
        with Group(), contextlib.suppress(KeyboardInterrupt), cut:
            engine.submit(nothing, writes=[v])
        engine.waitall(TIMEOUT)
        assert v.version == engine.stats()["pushed"] - before


@pytest.mark.parametrize("fn", [int, fail])
def test_a_future_whose_wait_was_interrupted_can_be_asked_again(engine, fn):
    for cut in at_every_line(press_ctrl_c):
        v = Var()
        future = engine.submit(fn, writes=[v])
        with contextlib.suppress(KeyboardInterrupt), cut:
            future.exception(TIMEOUT)
        error = future.exception(TIMEOUT)
        assert error is None if fn is int else notes_of(error).count("Pushed at") == 1
        assert engine.submit(int, [v]).result(TIMEOUT) == 0


@with_one_worker
@pytest.mark.parametrize("whole_engine", [False, True])
def test_an_interrupted_cancellation_leaves_no_future_pending(engine, whole_engine):
    for cut in at_every_line(press_ctrl_c):
        v = Var()
        gate = Gate(engine, writes=[v], always=True)
        future = engine.submit(int, [v])
        with contextlib.suppress(KeyboardInterrupt), cut:
            (engine if whole_engine else future).cancel()
        gate.open()
        assert concurrent.futures.wait([future], TIMEOUT).done
        assert isinstance(error_of(future.result, 0), CancelledError) == future.cancelled()


@in_every_mode
@pytest.mark.parametrize("replayed_before", [False, True])
def test_an_interrupted_replay_is_queued_whole_or_not_at_all(open_engine, mode, replayed_before):
    engine = open_engine(mode=mode, workers=1)
    for cut in at_every_line(press_ctrl_c):
        v = Var()
        with engine.capture() as graph:
            engine.push(nothing, writes=[v])
            engine.push(nothing, writes=[v])
        if replayed_before:
            graph.replay()
        with contextlib.suppress(KeyboardInterrupt), cut:
            graph.replay()
        graph.replay()
        engine.waitall(TIMEOUT)
        assert v.version - 2 * replayed_before in (2, 4)


def test_an_interrupted_group_loses_neither_its_own_failure_nor_later_ones(engine):
    def block(cut):
        pushed, told = False, ""
        try:
            with cut, Group():
                engine.push(fail, name="member", always=True)
                pushed = True
        except OperatorError as error:
            told = str(error)
        except KeyboardInterrupt as interrupt:
            told = f"{interrupt.__context__} {notes_of(interrupt)}"
        engine.push(fail, name="later")
        settle(engine)
        reported = reported_by(engine.waitall)
        return "later" in reported and (not pushed or "member" in told or "member" in reported)

    def press_where_python_looks_for_signals():
        cut_into = traceback.extract_stack(limit=3)[0]  # Under this and the tracer.
        if cut_into.line not in ("try:", "return self"):
            raise KeyboardInterrupt

    cuts = enumerate(at_every_line(press_where_python_looks_for_signals))
    assert [at for at, cut in cuts if not contextvars.copy_context().run(block, cut)] == []
