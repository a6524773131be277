"""F8: what a group owns, waits for and raises."""

import asyncio
import contextvars
import copy
import pickle
import threading

import numpy as np
import pytest

from tests.engine.harness import (
    TIMEOUT,
    Blocker,
    Gate,
    at_every_size,
    eventually,
    fail,
    in_thread,
    nothing,
    on_both_queues,
    reported_by,
    settle,
)
from tests.engine.machine_code import RETURN_PAYLOAD, store_at
from tests.engine.outcomes import (
    error_of,
    in_every_mode,
    in_queueing_modes,
    is_still_going,
    names_in,
    notes_of,
    states,
    with_one_worker,
)
from weftline.engine import EngineError, Group, Native, OperatorError, Var, cpu


@at_every_size
def test_leaving_waits_for_the_groups_operators_and_no_others(engine):
    v = Var()
    Gate(engine, name="outsider")
    with Group():
        for _ in range(100):
            engine.push(nothing, writes=[v])
    assert v.version == 100
    assert list(states(engine)) == ["outsider"]


@in_every_mode
def test_a_group_owns_all_that_its_operators_push(open_engine, mode):
    engine, leaves = open_engine(mode=mode, workers=2), []

    def split(depth):
        if depth == 0:
            leaves.append(depth)
        for index in range(2 if depth else 0):
            engine.push(split, args=[depth - 1], device=cpu(index))

    with Group():
        engine.push(split, args=[6])
    assert len(leaves) == 64


@on_both_queues
def test_a_child_that_is_pushed_after_the_block_is_waited_for_and_raised(engine, wrap):
    v, children, pushed = Var(), [], threading.Event()
    gate = Gate(engine, writes=[v])

    def block():
        with Group():
            engine.push(wrap(lambda: children.append(Gate(engine, name="child"))), writes=[v])
            pushed.set()

    leaving = in_thread(block)
    assert pushed.wait(TIMEOUT)
    gate.open()
    engine.wait(v, timeout=TIMEOUT)
    assert is_still_going(leaving)
    children[0].open(ValueError())
    assert names_in(leaving.exception(TIMEOUT)) == ["child"]


@in_queueing_modes
def test_failures_of_every_kind_are_raised_in_push_order_and_once(open_engine, mode):
    engine, v = open_engine(mode=mode, workers=2), Var()
    with pytest.raises(OperatorError) as caught, Group():
        engine.push(fail, name="callable", priority=-1, writes=[v])
        engine.push(store_at, args=(np.zeros(1), 5), name="kernel")
        engine.push(Native(RETURN_PAYLOAD, 3), name="native")
        engine.push_async(lambda done: done(ValueError()), name="asynchronous")
        engine.delete(Var(), fail)
    assert names_in(caught.value) == ["callable", "kernel", "native", "asynchronous", "fail"]
    assert reported_by(engine.waitall) == []
    engine.push(nothing, writes=[v])
    engine.wait(v, timeout=TIMEOUT)
    assert v.version == 1


def test_one_failure_does_not_stop_the_rest_of_the_group(engine):
    ran = []
    with pytest.raises(OperatorError), Group():
        engine.push(fail)
        settle(engine)
        engine.push(ran.append, args=[1])
    assert ran == [1]


@in_queueing_modes
def test_a_failure_from_outside_is_raised_only_if_it_skipped_a_member(open_engine, mode):
    engine, bad, carried = open_engine(mode=mode, workers=2), Var(), Var()
    engine.push(fail, name="unrelated")
    engine.push(fail, writes=[bad], name="upstream")
    engine.push(nothing, reads=[bad], writes=[carried])
    with pytest.raises(OperatorError) as caught, Group():
        engine.push(fail, name="own")
        engine.push(nothing, reads=[carried])
        engine.push(nothing, reads=[bad])
    assert names_in(caught.value) == ["upstream", "own"]
    assert reported_by(engine.waitall) == ["unrelated"]


def test_every_failure_that_met_in_a_skipped_member_is_raised(engine):
    a, b = Var(), Var()
    engine.push(fail, writes=[a], name="a")
    engine.push(fail, writes=[b], name="b")
    with pytest.raises(OperatorError) as caught, Group():
        engine.push(nothing, reads=[b, a])
    assert names_in(caught.value) == ["a", "b"]


def test_an_always_member_that_meets_poison_brings_the_group_no_failure(engine):
    v = Var()
    engine.push(fail, writes=[v], name="outside")
    with Group():
        engine.push(nothing, reads=[v], always=True)
    assert reported_by(engine.waitall) == ["outside"]


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize("context", [contextvars.Context, contextvars.copy_context])
def test_a_failure_that_another_thread_has_reported_still_reaches_the_group(engine, own, context):
    v = Var()
    if not own:
        in_thread(engine.push, fail, writes=[v], name="bad").result(TIMEOUT)
    with pytest.raises(OperatorError) as caught, Group():
        if own:
            engine.push(fail, writes=[v], name="bad")
        else:
            engine.push(nothing, reads=[v])
        assert in_thread(context().run, reported_by, engine.wait, v).result(TIMEOUT) == ["bad"]
    assert names_in(caught.value) == ["bad"]
    assert reported_by(engine.waitall) == []


@with_one_worker
def test_a_failure_that_a_member_caught_is_not_raised_by_the_group(engine):
    v, caught = Var(), []

    def member():
        engine.push(fail, writes=[v], name="child")
        caught.extend(reported_by(engine.wait, v))

    with Group():
        engine.push(member)
    assert caught == ["child"]


def test_the_blocks_thread_is_told_of_its_own_push_even_if_a_member_caught_that(engine):
    v, caught = Var(), []
    with pytest.raises(OperatorError, match="sibling"), Group():
        engine.push(fail, writes=[v], name="sibling")
        engine.push(lambda: caught.extend(reported_by(engine.wait, v)))
    assert caught == ["sibling"]


def test_closing_a_generator_in_its_block_leaves_the_work_to_waitall(engine):
    v = Var()
    gate = Gate(engine, writes=[v])

    def suspended():
        with Group():
            engine.push(fail, name="early")
            engine.push(fail, [v], name="late")
            yield

    next(generator := suspended())
    generator.close()
    gate.open()
    error = error_of(engine.waitall, TIMEOUT)
    assert (names_in(error), type(error.others[0])) == (["early", "late"], OperatorError)


def test_a_failure_raised_in_the_block_for_a_missing_value_is_not_raised_again(engine):
    v = Var(empty=True)
    gate = in_thread(Gate, engine, writes=[v]).result(TIMEOUT)
    with Group():
        engine.push(nothing, reads=[v])
        gate.open(ValueError())
        assert len(in_thread(reported_by, engine.waitall).result(TIMEOUT)) == 1
        assert len(reported_by(engine.wait, v)) == 1


def test_a_failure_that_was_reported_before_the_block_does_not_reach_it(engine):
    bad, late = Var(), Var()
    gate = Gate(engine, writes=[late])
    engine.push(fail, writes=[bad], name="bad")
    engine.push(nothing, reads=[bad], writes=[late])
    assert reported_by(engine.wait, bad) == ["bad"]
    with Group():
        engine.push(nothing, reads=[late], writes=[result := Var()])
        gate.open()
    assert result.version == 1


@pytest.mark.parametrize("elsewhere", [False, True])
def test_waitall_waits_for_a_group_but_leaves_it_its_failures(engine, elsewhere):
    v = Var()
    engine.push(fail, name="outside")
    with pytest.raises(OperatorError) as caught, Group():
        engine.push(fail, name="inside")
        engine.push(nothing, writes=[v])
        if elsewhere:
            heard = in_thread(reported_by, engine.waitall).result(TIMEOUT)
        else:
            heard = reported_by(engine.waitall)
        version = v.version
    assert (heard, version, names_in(caught.value)) == (["outside"], 1, ["inside"])
    assert reported_by(engine.waitall) == ["outside"] * elsewhere


def test_a_failure_that_was_caught_in_the_block_is_not_raised_again(engine):
    v = Var()
    with Group(), Group():
        engine.push(fail, writes=[v], name="bad")
        engine.push(nothing, reads=[v])
        assert reported_by(engine.wait, v) == ["bad"]
        engine.push(nothing, writes=[v])
    assert v.version == 1


@in_queueing_modes
def test_the_innermost_group_owns(open_engine, mode):
    engine = open_engine(mode=mode, workers=2)
    with pytest.raises(OperatorError) as outer, Group():
        engine.push(fail, name="before")
        with pytest.raises(OperatorError) as inner, Group():
            engine.push(lambda: engine.push(fail, name="inner"))
        engine.push(fail, name="after")
    assert names_in(inner.value) == ["inner"]
    assert names_in(outer.value) == ["before", "after"]


def test_an_inner_group_neither_waits_for_the_outer_nor_takes_its_children(engine):
    v = Var()
    with pytest.raises(OperatorError) as outer, Group():
        gate = Gate(engine, writes=[v])
        engine.push(lambda: engine.push(fail, name="child"), writes=[v])
        with Group():
            engine.push(nothing)
        with Group():
            gate.open()
            engine.wait(v, timeout=TIMEOUT)
    assert names_in(outer.value) == ["child"]


def test_a_failure_that_an_inner_group_raised_is_not_raised_again_by_the_outer(engine):
    v = Var()
    with Group():
        engine.push(fail, writes=[v], name="outer's")
        with pytest.raises(OperatorError) as inner, Group():
            engine.push(nothing, reads=[v])
    assert names_in(inner.value) == ["outer's"]


@with_one_worker
def test_a_block_that_raises_cancels_what_has_not_started_and_notes_the_failures(engine):
    v, ran, mine = Var(), [], KeyError("mine")
    gate = Gate(engine, writes=[v])
    engine.push(ran.append, reads=[v], args=["outsider"])
    with pytest.raises(KeyError) as caught, Group():
        engine.push(fail, name="early")
        assert eventually(lambda: engine.stats()["failed"] == 1)
        engine.push(ran.append, reads=[v], args=["member"], name="late")
        raise mine
    assert caught.value is mine
    assert "'early'" in notes_of(mine) and "boom" in notes_of(mine)
    assert "'late'" in notes_of(mine)
    gate.open()
    assert error_of(engine.waitall, TIMEOUT) is None
    assert ran == ["outsider"]


def test_a_block_that_raises_waits_for_what_has_started_and_for_always_members(engine):
    v, gates, ran = Var(), [], []

    def block():
        with Group():
            gate = Gate(engine, writes=[v], name="started")
            assert eventually(lambda: states(engine) == {"started": "running"})
            engine.push(ran.append, reads=[v], args=["always"], always=True)
            gates.append(gate)
            raise KeyError

    leaving = in_thread(block)
    assert eventually(lambda: gates)
    assert is_still_going(leaving)
    gates[0].open(ValueError("too late"))
    assert "too late" in notes_of(leaving.exception(TIMEOUT))
    assert ran == ["always"]


def test_an_exception_from_a_block_with_no_failures_gets_no_notes(engine):
    with pytest.raises(KeyError) as caught, Group():
        engine.push(nothing)
        settle(engine)
        raise KeyError
    assert notes_of(caught.value) == ""


def test_after_ctrl_c_in_the_block_a_later_failure_goes_to_waitall(engine):
    with pytest.raises(KeyboardInterrupt), Group():
        gate = Gate(engine, name="started")
        assert eventually(lambda: states(engine) == {"started": "running"})
        raise KeyboardInterrupt
    gate.open(ValueError())
    assert reported_by(engine.waitall) == ["started"]


def test_an_inner_groups_error_passes_through_the_outer_unchanged(engine):
    with pytest.raises(OperatorError) as caught, Group(), Group():
        engine.push(fail, name="inner")
    assert (names_in(caught.value), notes_of(caught.value)) == (["inner"], "")


@at_every_size
def test_groups_on_several_threads_get_their_own_failures(engine):
    together = threading.Barrier(4, timeout=TIMEOUT)

    def block(name):
        with Group():
            together.wait()
            for _ in range(20):
                engine.push(lambda: engine.push(fail, name=name))
            together.wait()

    blocks = {name: in_thread(block, name) for name in "abcd"}
    for name, leaving in blocks.items():
        assert names_in(leaving.exception(TIMEOUT)) == [name] * 20


def test_groups_that_share_an_upstream_failure_each_raise_it(engine):
    v, together = Var(), threading.Barrier(3, timeout=TIMEOUT)
    gate = Gate(engine, writes=[v], name="upstream")

    def block():
        with Group():
            engine.push(nothing, reads=[v])
            together.wait()

    blocks = [in_thread(block) for _ in range(2)]
    together.wait()
    gate.open(ValueError())
    assert [names_in(each.exception(TIMEOUT)) for each in blocks] == [["upstream"]] * 2
    assert reported_by(engine.waitall) == ["upstream"]  # F5: this thread pushed it.


@pytest.mark.parametrize("inherits_context", [False, True])
def test_a_thread_that_starts_in_the_block_is_not_in_the_group(engine, inherits_context):
    with Group():
        context = contextvars.copy_context() if inherits_context else contextvars.Context()
        in_thread(context.run, engine.push, fail, name="stranger").result(TIMEOUT)
    assert reported_by(engine.waitall) == ["stranger"]


def test_tasks_that_interleave_have_separate_groups(engine):
    async def block(name, together):
        with Group():
            await together.wait()
            engine.push(fail, name=name)
            await together.wait()

    async def bystander(together):
        await together.wait()
        engine.push(fail, name="bystander")
        await together.wait()

    async def main():
        together = asyncio.Barrier(3)
        tasks = block("a", together), block("b", together), bystander(together)
        return await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), TIMEOUT)

    assert [*map(names_in, asyncio.run(main()))] == [["a"], ["b"], []]
    assert reported_by(engine.waitall) == ["bystander"]


def test_a_task_that_is_made_in_the_block_is_part_of_it(engine):
    async def child():
        engine.push(fail, name="child")

    async def main():
        with Group():
            await asyncio.create_task(child())

    assert names_in(error_of(asyncio.run, main())) == ["child"]


def test_a_task_that_outlives_the_block_pushes_to_the_group_around_it(engine):
    async def late():
        engine.push(fail, name="late")

    async def main():
        with Group():
            with Group():
                task = asyncio.create_task(late())
            await task

    assert names_in(error_of(asyncio.run, main())) == ["late"]


def test_cancelling_a_task_cancels_its_group(engine):
    v, ran = Var(), []
    gate = Gate(engine, writes=[v])

    async def block(pushed):
        with Group():
            engine.push(ran.append, reads=[v], args=[1])
            pushed.set()
            await asyncio.Event().wait()

    async def main():
        task = asyncio.create_task(block(pushed := asyncio.Event()))
        await pushed.wait()
        task.cancel()
        await asyncio.wait([task], timeout=TIMEOUT)
        return task.cancelled()

    assert asyncio.run(main())
    gate.open()
    assert (error_of(engine.waitall, TIMEOUT), ran) == (None, [])


@in_every_mode
@on_both_queues
def test_an_operator_may_have_a_group_and_catch_its_failures(open_engine, mode, wrap):
    engine, seen = open_engine(mode=mode, workers=1), []

    def block():
        with Group():
            engine.push(wrap(lambda: seen.append("child")))
        with Group():
            engine.push(fail, name="bad")

    with Group():
        engine.push(wrap(lambda: seen.append(names_in(error_of(block)))))
    assert seen == ["child", ["bad"]]


@with_one_worker
def test_an_operators_pushes_after_its_own_group_belong_to_the_one_around_it(engine):
    def parent():
        with Group():
            engine.push(nothing)
        engine.push(fail, name="afterwards")

    with pytest.raises(OperatorError) as caught, Group():
        engine.push(parent)
    assert names_in(caught.value) == ["afterwards"]


@with_one_worker
@on_both_queues
def test_a_worker_does_not_carry_a_group_to_its_next_operator(engine, wrap):
    v = Var()
    with Group():
        engine.push(wrap(nothing), writes=[v])
        stranger = wrap(lambda: engine.push(fail, name="stranger"))
        in_thread(engine.push, stranger, writes=[v]).result(TIMEOUT)
        settle(engine)
    assert reported_by(engine.waitall) == ["stranger"]


@in_queueing_modes
def test_a_group_spans_engines_and_follows_children_between_them(open_engine, mode):
    engines = [open_engine(mode=mode, workers=1) for _ in range(3)]

    def hop(left):
        engines[left % 3].push(hop if left else fail, args=[left - 1], name=f"hop {left}")

    with pytest.raises(OperatorError) as caught, Group():
        engines[0].push(fail, name="first")
        hop(6)
    assert sorted(names_in(caught.value)) == ["first", "hop 0"]


def test_a_block_that_raises_cancels_on_every_engine(open_engine):
    engines, ran = [open_engine(workers=1) for _ in range(2)], []
    blockers = [Blocker(engine) for engine in engines]
    with pytest.raises(KeyError) as caught, Group():
        for engine in engines:
            engine.push(ran.append, args=[1])
        raise KeyError
    assert notes_of(caught.value).count("CancelledError") == 1
    for engine, blocker in zip(engines, blockers, strict=True):
        blocker.open()
        engine.waitall(TIMEOUT)
    assert ran == []


@pytest.mark.parametrize("verb", ["close", "configure"])
def test_closing_or_configuring_in_the_block_leaves_the_failure_to_the_group(engine, verb):
    with pytest.raises(OperatorError) as caught, Group():
        engine.push(fail, name="bad")
        early = error_of(getattr(engine, verb))
    assert (early, names_in(caught.value)) == (None, ["bad"])


def test_in_naive_mode_the_push_raises_and_the_group_does_not(naive):
    with Group():
        assert names_in(error_of(naive.push, fail, name="caught")) == ["caught"]
    with pytest.raises(OperatorError) as caught, Group():
        naive.push(fail, name="uncaught")
    assert (names_in(caught.value), notes_of(caught.value)) == (["uncaught"], "")


def test_after_the_block_failures_go_to_waitall_again(engine):
    with Group() as group:
        context = contextvars.copy_context()
    assert isinstance(group, Group)
    engine.push(fail, name="after")
    context.run(engine.push, fail, name="in a copy of its context")
    assert reported_by(engine.waitall) == ["after", "in a copy of its context"]


def test_a_push_that_is_refused_leaves_the_group_nothing_to_wait_for(engine):
    gone = Var()
    engine.delete(gone)
    with Group():
        for push in (engine.push, engine.submit):
            with pytest.raises(EngineError, match="deleted"):
                push(nothing, reads=[gone])
    assert engine.stats()["pushed"] == 1


def test_a_group_serves_for_one_block_and_cannot_be_copied():
    with Group() as group, pytest.raises(EngineError, match="one block"):
        group.__enter__()
    with pytest.raises(EngineError, match="one block"):
        group.__enter__()
    for duplicate in (copy.copy, pickle.dumps):
        with pytest.raises(TypeError, match="Group"):
            duplicate(group)
