"""L1: an engine wait that can never end raises `DeadlockError`, and no other wait does."""

import queue
import threading

import pytest

from tests.engine.harness import (
    TIMEOUT,
    Gate,
    at_every_size,
    in_thread,
    nothing,
    on_both_queues,
)
from tests.engine.outcomes import (
    error_of,
    in_every_mode,
    in_queueing_modes,
    is_still_going,
    with_one_worker,
)
from weftline.engine import DeadlockError, Group, Var, cpu


def for_a_variable(engine, held):
    engine.push(nothing, [held], [result := Var("result")], name="child")
    engine.wait(result, timeout=TIMEOUT)


def for_readers(engine, held):
    engine.push(nothing, [held, shared := Var()], name="child")
    engine.wait(shared, write=True, timeout=TIMEOUT)


def for_the_second_variable(engine, held):
    engine.push(nothing, [held], [result := Var()], name="child")
    engine.wait(Var(), held, result, timeout=TIMEOUT)


def for_a_future(engine, held):
    engine.submit(nothing, [held], name="child").result(TIMEOUT)


def for_a_future_behind_another(engine, held):
    engine.submit(nothing, args=[engine.submit(nothing, [held], name="child")]).exception(TIMEOUT)


def for_a_long_chain(engine, held):
    engine.push(nothing, [held], [link := Var()], name="child")
    for index in range(200):
        engine.push(nothing, [link], [link := Var()], device=cpu(index % 2))
    engine.wait(link, timeout=TIMEOUT)


def for_a_group(engine, held):
    with Group():
        engine.push(nothing, [held], name="child")


def for_a_grandchild_in_a_group(engine, held):
    with Group():
        engine.push(lambda: engine.push(nothing, [held], name="child"))


WAITS = [
    for_a_variable,
    for_readers,
    for_the_second_variable,
    for_a_future,
    for_a_future_behind_another,
    for_a_long_chain,
    for_a_group,
    for_a_grandchild_in_a_group,
]


def deadlocks_among(outcomes):
    return sum(isinstance(each, DeadlockError) for each in outcomes)


@in_every_mode
@on_both_queues
@pytest.mark.parametrize("wait", WAITS)
def test_waiting_for_what_depends_on_the_waiter_raises_and_names_both(
    open_engine, mode, wrap, wait
):
    engine, held, errors = open_engine(mode=mode, workers=1), Var(), []
    parent = wrap(lambda: errors.append(error_of(wait, engine, held)))
    engine.push(parent, writes=[held], name="parent")
    engine.waitall(TIMEOUT)
    assert deadlocks_among(errors) == 1
    assert "'parent'" in str(errors[0]) and "'child'" in str(errors[0])
    assert len(str(errors[0])) < 1000


def test_an_uncaught_deadlock_is_an_ordinary_failure(engine):
    held, children = Var(), []

    def parent():
        children.append(engine.submit(int, [held]))
        children[0].result()

    assert isinstance(engine.submit(parent, writes=[held]).exception(TIMEOUT), DeadlockError)
    assert isinstance(children[0].exception(TIMEOUT), DeadlockError)  # It was skipped.
    assert engine.submit(int, [held]).result(TIMEOUT) == 0


def test_a_reader_that_waits_for_a_later_writer_raises(engine):
    v = Var()
    reader = engine.submit(lambda: engine.submit(nothing, writes=[v]).result(TIMEOUT), [v])
    assert isinstance(reader.exception(2 * TIMEOUT), DeadlockError)


@in_queueing_modes
def test_an_operator_that_asks_its_own_future_raises(open_engine, mode):
    engine, own = open_engine(mode=mode, workers=1), queue.SimpleQueue()
    future = engine.submit(lambda: own.get(timeout=TIMEOUT).result(TIMEOUT))
    own.put(future)
    assert isinstance(future.exception(2 * TIMEOUT), DeadlockError)


def test_an_asynchronous_operator_deadlocks_even_after_done(engine):
    held, errors = Var(), []
    engine.push_async(
        lambda done: (done(), errors.append(error_of(for_a_future, engine, held))), writes=[held]
    )
    engine.waitall(2 * TIMEOUT)
    assert deadlocks_among(errors) == 1


@in_every_mode
@pytest.mark.parametrize("verb", ["close", "configure"])
def test_an_operator_cannot_drain_its_own_engine(open_engine, mode, verb):
    engine = open_engine(mode=mode, workers=1)
    assert isinstance(engine.submit(getattr(engine, verb)).exception(TIMEOUT), DeadlockError)
    assert engine.submit(int).result(TIMEOUT) == 0


@pytest.mark.parametrize("size", [2, 5])
@pytest.mark.parametrize("engine_count", [1, 2])
@pytest.mark.parametrize("through", ["variables", "futures"])
def test_a_ring_of_waits_is_broken_at_exactly_one_place(open_engine, size, engine_count, through):
    engines = [open_engine(workers=1) for _ in range(engine_count)] * size
    variables, start = [Var() for _ in range(size)], threading.Event()

    def member(index):
        following = (index + 1) % size
        assert start.wait(TIMEOUT)
        if through == "futures":
            return error_of(futures[following].exception)
        return error_of(engines[following].wait, variables[following])

    futures = [engines[at].submit(member, writes=[variables[at]], args=[at]) for at in range(size)]
    start.set()
    assert deadlocks_among(future.result(TIMEOUT) for future in futures) == 1


def test_separate_deadlocks_are_each_found(engine):
    variables = [Var() for _ in range(8)]
    futures = [
        engine.submit(error_of, writes=[v], args=(for_a_future, engine, v)) for v in variables
    ]
    assert deadlocks_among(future.result(2 * TIMEOUT) for future in futures) == 8


def test_engines_that_wait_for_all_of_each_other_raise_once(open_engine):
    first, second = open_engine(workers=1), open_engine(workers=1)
    both = threading.Barrier(2, timeout=TIMEOUT)
    futures = [
        own.submit(lambda other=other: (both.wait(), error_of(other.waitall, TIMEOUT))[1])
        for own, other in ((first, second), (second, first))
    ]
    assert deadlocks_among(future.result(2 * TIMEOUT) for future in futures) == 1


def test_a_cycle_through_a_child_that_joins_another_engines_waitall_is_found(open_engine):
    home, away, held, errors = open_engine(workers=1), open_engine(workers=1), Var(), []
    waiting = threading.Event()

    def child():
        errors.append(error_of(home.wait, held, timeout=TIMEOUT))

    def parent():
        away.push(lambda: (waiting.wait(TIMEOUT), away.push(child)))
        home.push(waiting.set)  # With one worker, this runs only once the wait has begun.
        errors.append(error_of(away.waitall, TIMEOUT))

    home.push(parent, writes=[held])
    home.waitall(2 * TIMEOUT)
    away.waitall(2 * TIMEOUT)
    assert deadlocks_among(errors) == 1


def test_a_cycle_through_a_group_on_two_engines_is_found(open_engine):
    home, away, held = open_engine(workers=1), open_engine(workers=1), Var()

    def block():
        with Group():
            away.push(lambda: home.push(nothing, [held]))

    assert isinstance(
        home.submit(error_of, writes=[held], args=[block]).result(TIMEOUT), DeadlockError
    )


def test_a_cycle_through_a_naive_engine_is_found(engine, naive):
    held = Var()
    future = engine.submit(lambda: naive.push(for_a_future, args=(engine, held)), writes=[held])
    assert isinstance(future.exception(2 * TIMEOUT).__cause__, DeadlockError)


def test_a_cycle_between_two_threads_of_a_naive_engine_is_found(naive):
    a, b, both, errors = Var(), Var(), threading.Barrier(2, timeout=TIMEOUT), []

    def cross(other):
        both.wait()
        errors.append(error_of(naive.wait, other, timeout=TIMEOUT))

    pushes = [in_thread(naive.push, cross, writes=[x], args=[y]) for x, y in ((a, b), (b, a))]
    for push in pushes:
        push.result(2 * TIMEOUT)
    assert deadlocks_among(errors) == 1


@with_one_worker
def test_a_cycle_that_closes_long_after_the_wait_began_is_found(engine):
    held, late, waiting = Var(), Var(), threading.Event()
    gate = Gate(engine, writes=[late])

    def block():
        with Group():
            engine.push(lambda: engine.push(nothing, [held]), [late])
            engine.push(waiting.set)

    future = engine.submit(error_of, writes=[held], args=[block])
    assert waiting.wait(TIMEOUT) and is_still_going(future)
    gate.open()
    assert isinstance(future.result(TIMEOUT), DeadlockError)


@with_one_worker
def test_a_chain_of_waits_that_ends_at_slow_work_is_no_deadlock(engine):
    slow = Var()
    gate = Gate(engine, writes=[slow])
    future = engine.submit(int, [slow])
    for _ in range(5):
        future = engine.submit(future.result, args=[TIMEOUT])
    assert is_still_going(future)
    gate.open()
    assert future.result(TIMEOUT) == 0


@with_one_worker
@pytest.mark.parametrize("wait", [for_a_variable, for_readers, for_a_future, for_a_group])
def test_sharing_a_read_with_the_awaited_work_is_no_deadlock(engine, wait):
    shared, slow = Var(), Var()
    gate = Gate(engine, writes=[slow])

    class Both:
        __engine_var__ = (shared, slow)

    future = engine.submit(wait, [shared], args=(engine, Both()), infer=False)
    assert is_still_going(future)
    gate.open()
    assert future.exception(TIMEOUT) is None


@with_one_worker
def test_work_that_is_pushed_behind_a_wait_is_no_deadlock(engine):
    held, slow, waiting = Var(), Var(), threading.Event()
    gate = Gate(engine, writes=[slow])
    future = engine.submit(lambda: engine.wait(slow, write=True, timeout=TIMEOUT), writes=[held])
    engine.push(waiting.set)
    assert waiting.wait(TIMEOUT)
    engine.push(nothing, [held], [slow])
    assert is_still_going(future)
    gate.open()
    assert future.exception(TIMEOUT) is None


@with_one_worker
def test_a_cancelled_member_that_depends_on_the_waiter_is_no_deadlock(engine):
    held, slow = Var(), Var()
    gate = Gate(engine, writes=[slow])

    def block():
        with Group():
            future = engine.submit(nothing, [held])
            assert future.cancel() and error_of(future.result)
            engine.push(nothing, [slow])

    future = engine.submit(block, writes=[held])
    assert is_still_going(future)
    gate.open()
    assert future.exception(TIMEOUT) is None


@with_one_worker
def test_a_child_of_a_future_that_depends_on_the_waiter_is_no_deadlock(engine):
    held, slow = Var(), Var()
    gate = Gate(engine, writes=[slow])

    def middle():
        engine.push(nothing, [held])
        engine.wait(slow, timeout=TIMEOUT)

    future = engine.submit(lambda: engine.submit(middle).result(TIMEOUT), writes=[held])
    assert is_still_going(future)
    gate.open()
    assert future.exception(TIMEOUT) is None


@at_every_size
def test_many_operators_that_wait_for_earlier_ones_never_deadlock(engine):
    futures = [engine.submit(int)]
    for index in range(1, 150):
        earlier = futures[index // 2], futures[-1]
        futures.append(engine.submit(lambda x=earlier: max(f.result(TIMEOUT) for f in x) + 1))
    assert futures[-1].result(TIMEOUT) == 149
