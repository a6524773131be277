"""L4: `max_pending` and `max_pending_bytes` hold pushes back, and never deadlock.

A push that is held back passes after a second. So to show that pushes are not held back, a test
makes more of them than there are seconds in its timeout.
"""

import threading
import time

import numpy as np
import pytest

from tests.engine.harness import (
    TIMEOUT,
    Blocker,
    Gate,
    at_every_size,
    fail,
    in_thread,
    nothing,
    on_both_queues,
    reported_by,
)
from tests.engine.machine_code import increment
from tests.engine.outcomes import error_of, in_every_mode, is_held_back, is_still_going
from weftline.engine import CancelledError, Engine, Var, cpu

MANY = 10 * TIMEOUT

by_each_limit = pytest.mark.parametrize("limit", ["max_pending", "max_pending_bytes"])


def push_many(push, *args, **kwargs):
    for _ in range(MANY):
        push(*args, **kwargs)


@by_each_limit
@pytest.mark.parametrize("kind", ["callable", "asynchronous", "submitted", "kernel", "bound"])
def test_a_push_past_the_limit_blocks_until_the_backlog_shrinks(open_engine, limit, kind):
    engine, x = open_engine(workers=1, **{limit: 3}), np.zeros(1)
    gates = [Gate(engine, nbytes=1) for _ in range(3)]
    increment(x)
    push = {
        "callable": lambda: engine.push(nothing, nbytes=1, device=cpu(1)),
        "asynchronous": lambda: engine.push_async(lambda done: done(), nbytes=1),
        "submitted": lambda: engine.submit(nothing, nbytes=1),
        "kernel": lambda: engine.push(increment, args=[x], nbytes=1),
        "bound": lambda: engine.push(increment.bind(x), nbytes=1, always=True),
    }[kind]
    assert is_held_back(push, gates[1].open)
    assert engine.stats()["pushed"] == 4


@by_each_limit
def test_pushes_up_to_the_limit_pass(open_engine, limit):
    engine = open_engine(workers=1, **{limit: 2})
    Gate(engine, nbytes=1)
    in_thread(push_many, engine.push, nothing, nbytes=1).result(TIMEOUT)
    assert engine.stats()["pushed"] == MANY + 1


@at_every_size
@by_each_limit
def test_the_backlog_of_several_pushers_stays_within_the_limit(open_engine, workers, limit):
    engine, seen, v = open_engine(workers=workers, **{limit: 8}), [], Var()

    def look():
        seen.append(len(engine.pending()))

    started = time.monotonic()
    pushers = [in_thread(push_many, engine.push, look, writes=[v], nbytes=1) for _ in range(2)]
    for pusher in pushers:
        pusher.result(TIMEOUT)
    engine.waitall(TIMEOUT)
    assert len(seen) == 2 * MANY
    assert max(seen) <= 8 * (1 + int(time.monotonic() - started))


def test_an_oversized_push_passes_alone(open_engine):
    engine = open_engine(workers=2, max_pending_bytes=10)
    in_thread(push_many, engine.push, nothing, nbytes=2**40).result(TIMEOUT)
    small = Gate(engine, nbytes=1)
    gates = []
    assert is_held_back(lambda: gates.append(Gate(engine, nbytes=100)), small.open)
    assert is_held_back(lambda: engine.push(nothing, nbytes=1), gates[0].open)


@by_each_limit
@on_both_queues
def test_pushes_from_operators_pass(open_engine, limit, wrap):
    engine, v = open_engine(workers=1, **{limit: 1}), Var()
    parent = wrap(lambda: push_many(engine.push, nothing, writes=[v], nbytes=1))
    engine.push(parent, writes=[v], nbytes=1)
    engine.waitall(TIMEOUT)
    assert v.version == MANY + 1


def test_pushes_from_the_operators_of_another_engine_pass(open_engine):
    full, other, v = open_engine(workers=1, max_pending=1), open_engine(workers=1), Var()
    Gate(full, writes=[v])
    other.submit(lambda: push_many(full.push, nothing, [v])).result(TIMEOUT)
    assert full.stats()["pending"] == MANY + 1


def test_deletions_and_waits_pass(open_engine):
    engine = open_engine(workers=1, max_pending=1)
    Blocker(engine)
    in_thread(push_many, lambda: (engine.delete(Var()), engine.wait(Var()))).result(TIMEOUT)
    assert engine.stats()["pending"] == MANY + 1


def test_pushes_from_a_futures_callback_pass(open_engine):
    engine, v, pushed = open_engine(workers=1, max_pending=2), Var(), threading.Event()
    blocker = Blocker(engine, writes=[v])
    engine.submit(nothing, [v]).add_done_callback(
        lambda _: (push_many(engine.push, nothing), pushed.set())
    )
    blocker.open()
    assert pushed.wait(TIMEOUT)


@by_each_limit
def test_each_second_in_which_nothing_ends_admits_one_more_limit(open_engine, limit):
    engine, v = open_engine(workers=1, **{limit: MANY}), Var()
    gate = Gate(engine, writes=[v], nbytes=1)
    started = time.monotonic()
    in_thread(lambda: [engine.push(nothing, [v], nbytes=1) for _ in range(2 * MANY - 1)]).result(
        TIMEOUT
    )
    assert time.monotonic() - started >= 1
    assert is_held_back(lambda: engine.push(nothing, nbytes=1), gate.open)


def test_none_lifts_the_limits(open_engine):
    engine, v = open_engine(workers=1, max_pending=1, max_pending_bytes=1), Var()
    engine.configure(max_pending=None, max_pending_bytes=None)
    Gate(engine, writes=[v])
    in_thread(push_many, engine.push, nothing, [v], nbytes=2**48).result(TIMEOUT)
    assert engine.stats()["pending"] == MANY + 1


def test_the_default_limits_hold(open_engine):
    engine, v = open_engine(workers=1), Var()
    gate = Gate(engine, nbytes=2**30)
    assert is_held_back(lambda: engine.push(nothing, nbytes=1), gate.open)
    engine.waitall(TIMEOUT)
    gate = Gate(engine, writes=[v])
    for _ in range(65_535):
        engine.push(nothing, [v])
    assert is_held_back(lambda: engine.push(nothing), gate.open)


def test_configure_sets_a_limit(engine):
    engine.configure(max_pending=1)
    gate = Gate(engine)
    assert is_held_back(lambda: engine.push(nothing), gate.open)


@by_each_limit
@pytest.mark.parametrize("ending", ["failed", "skipped", "cancelled", "refused"])
def test_operators_leave_the_backlog_however_they_end(open_engine, limit, ending):
    engine, bad, gone = open_engine(workers=1, **{limit: 2}), Var(), Var()
    engine.push(fail, writes=[bad], name="bad")
    engine.delete(gone)
    pushes = {
        "failed": lambda: engine.push(fail, nbytes=1),
        "skipped": lambda: engine.push(nothing, [bad], nbytes=1),
        "cancelled": lambda: engine.submit(nothing, nbytes=1).cancel(),
        "refused": lambda: error_of(engine.push, nothing, [gone], nbytes=1),
    }
    in_thread(push_many, pushes[ending]).result(TIMEOUT)
    assert reported_by(engine.waitall)[0] == "bad"


@in_every_mode
@by_each_limit
def test_a_limit_of_one_works_in_every_mode(open_engine, mode, limit):
    engine, v = open_engine(mode=mode, workers=2, **{limit: 1}), Var()
    in_thread(push_many, engine.push, nothing, writes=[v], nbytes=1).result(TIMEOUT)
    engine.waitall(TIMEOUT)
    assert v.version == MANY


def test_a_push_that_is_blocked_during_cancel_counts_as_a_later_one(open_engine):
    engine = open_engine(workers=1, max_pending=2)
    blocker = Blocker(engine)
    engine.push(nothing)
    pusher = in_thread(engine.submit, int)
    was_blocked = is_still_going(pusher)
    engine.cancel()
    was_blocked &= engine.stats()["pushed"] == 2
    blocker.open()
    assert error_of(pusher.result(TIMEOUT).result, TIMEOUT) is None or not was_blocked
    assert isinstance(error_of(engine.waitall, TIMEOUT), CancelledError)


@by_each_limit
@pytest.mark.parametrize(
    ("value", "kind"), [(0, ValueError), (-1, ValueError), (1.5, TypeError), ("3", TypeError)]
)
def test_a_bad_limit_is_refused_by_name(engine, limit, value, kind):
    for make in (Engine, engine.configure):
        with pytest.raises(kind, match=f"{limit} "):
            make(**{limit: value})


@pytest.mark.parametrize(
    ("value", "kind"),
    [(-1, ValueError), (2**70, ValueError), (1.5, TypeError), ("3", TypeError), (None, TypeError)],
)
def test_bad_nbytes_are_refused_by_name(engine, value, kind):
    for push in (engine.push, engine.push_async, engine.submit):
        with pytest.raises(kind, match="nbytes"):
            push(nothing, nbytes=value)
    assert engine.stats()["pushed"] == 0


def test_nbytes_and_limits_may_be_numpy_integers(open_engine):
    engine = open_engine(workers=1, max_pending=2**80, max_pending_bytes=np.int32(8))
    gate = Gate(engine, nbytes=np.uint8(8))
    assert is_held_back(lambda: engine.push(nothing, nbytes=np.int64(1)), gate.open)
