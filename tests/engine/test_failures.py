"""F2 to F6: what a failure stops, and which wait raises it."""

import sys

import pytest

from tests.engine import machine_code
from tests.engine.harness import (
    TIMEOUT,
    Gate,
    as_native,
    at_every_size,
    blocked_in,
    counts,
    fail,
    in_thread,
    nothing,
    on_both_queues,
    raised_by,
    reported_by,
    settle,
)
from tests.engine.machine_code import new_counter
from weftline import jit
from weftline.engine import Native, OperatorError, Var


class Unprintable(BaseException):
    def __str__(self):
        raise SystemExit

    __repr__ = __str__


def throw(error):
    raise error


@pytest.mark.parametrize(
    "kind",
    [ValueError, SystemExit, KeyboardInterrupt, GeneratorExit, StopIteration, Unprintable],
)
def test_any_exception_is_a_failure_and_the_worker_lives(open_engine, kind):
    engine, v, cause = open_engine(workers=1), Var(), kind()
    engine.push(throw, writes=[v], args=[cause])
    assert raised_by(engine.wait, v).__cause__ is cause
    engine.push(nothing, writes=[v])
    engine.waitall(TIMEOUT)
    assert counts(engine) == (1, 1, 0)


def test_failures_that_the_interpreter_raises_are_failures(engine):
    def recurse():
        recurse()

    engine.push(recurse)
    engine.push(lambda: None, args=["one too many"])
    engine.push(sys.exit, args=[3])
    engine.push(bytearray, args=[2**62])
    error = raised_by(engine.waitall)
    causes = [type(each.__cause__) for each in (error, *error.others)]
    assert causes == [RecursionError, TypeError, SystemExit, MemoryError]


@jit.kernel
def insist(x):
    if x[0] == 0:
        raise ArithmeticError("no zeros")


def test_a_kernels_raise_and_bad_index_are_failures(engine):
    x, y = new_counter(), new_counter()
    engine.push(insist, args=[x])
    engine.push(machine_code.store_at.bind(y, 7))
    index_error = raised_by(engine.wait, y).__cause__
    assert isinstance(index_error, IndexError)
    assert "7" in str(index_error)
    cause = raised_by(engine.waitall).__cause__
    assert (type(cause), cause.args) == (ArithmeticError, ("no zeros",))


@pytest.mark.parametrize("status", [1, -1, 256, -(2**31)])
def test_a_native_status_is_a_failure(engine, status):
    engine.push(Native(machine_code.RETURN_PAYLOAD, status % 2**64))
    assert f"status {status}" in str(raised_by(engine.waitall))


@at_every_size
@on_both_queues
def test_poison_follows_writes_and_all_other_work_runs(engine, wrap):
    source, a, b, c, other, log = *(Var() for _ in range(5)), []

    def push(name, reads, writes):
        engine.push(wrap(lambda: log.append(name)), reads, writes)

    engine.push(fail, [source], [a], name="bad")
    push("reads a", [a, other], [b])
    push("overwrites a", [], [a])
    push("reads b", [b], [c])
    push("reads c", [c], [])
    push("writes what the failure read", [], [source])
    push("writes what a skipped operator read", [source], [other])
    assert reported_by(engine.waitall) == ["bad"]
    assert log == ["writes what the failure read", "writes what a skipped operator read"]
    assert counts(engine) == (2, 1, 4)
    assert [v.version for v in (a, b, c, source, other)] == [0, 0, 0, 1, 1]


def test_a_long_chain_is_skipped(engine):
    v, x = Var(), new_counter()
    gate, call = Gate(engine, writes=[v], name="bad"), machine_code.increment.bind(x)
    for _ in range(100_000):
        engine.push(call, writes=[v])
    gate.open(ValueError())
    assert "100000 dependent operators were skipped" in str(raised_by(engine.wait, v))
    assert x[0] == 0


@on_both_queues
def test_an_always_operator_runs_and_passes_the_poison_on(engine, wrap):
    a, b, log = Var(), Var(), []
    engine.push(fail, writes=[a], name="bad")
    engine.push(wrap(lambda: log.append("always")), [a], [b], always=True)
    engine.push(log.append, [b], args=["dependent"])
    assert reported_by(engine.wait, b) == ["bad"]
    engine.waitall(TIMEOUT)
    assert log == ["always"]


def test_an_always_operator_that_fails_adds_its_failure(engine):
    v = Var()
    engine.push(fail, writes=[v], name="first")
    engine.push(fail, writes=[v], name="cleanup", always=True)
    assert reported_by(engine.waitall) == ["first", "cleanup"]


@pytest.mark.parametrize("empty", [False, True])
def test_a_variable_without_poison_never_carries_any(engine, empty):
    scratch, v = Var(poison=False, empty=empty), Var()
    engine.push(fail, writes=[scratch, v], name="bad")
    engine.push(nothing, [v], [scratch])
    engine.push(nothing, [v], [scratch], always=True)
    engine.push(nothing, [scratch], [scratch])
    assert reported_by(engine.wait, scratch) == []
    assert reported_by(engine.waitall) == ["bad"]
    assert counts(engine) == (2, 1, 1)


@at_every_size
def test_waitall_raises_in_push_order_not_in_order_of_failing(engine):
    variables = [Var() for _ in range(5)]
    gates = [Gate(engine, writes=[v], name=str(at)) for at, v in enumerate(variables)]
    engine.push(fail, name="writes nothing")
    for gate in reversed(gates):
        gate.open(ValueError())
    error = raised_by(engine.waitall)
    assert [each.name for each in (error, *error.others)] == [*"01234", "writes nothing"]
    assert all(type(each) is OperatorError and not each.others for each in error.others)
    assert reported_by(engine.waitall) == reported_by(engine.wait, *variables) == []


def test_waitall_lets_the_work_finish_before_it_raises(engine):
    engine.push(fail, name="bad")
    settle(engine)
    gate = Gate(engine)
    waiter = blocked_in(reported_by, engine.waitall)
    assert not waiter.done()
    gate.open()
    assert waiter.result(TIMEOUT) == reported_by(engine.waitall) == ["bad"]


def test_waitall_raises_the_failures_of_operators_that_operators_pushed(engine):
    engine.push(lambda: engine.push(fail, name="child"))
    assert reported_by(engine.waitall) == ["child"]
    assert reported_by(engine.waitall) == []


def test_one_exception_raised_by_two_operators_is_two_failures(engine):
    cause = ValueError()
    for name in "ab":
        engine.push(throw, args=[cause], name=name)
    assert reported_by(engine.waitall) == ["a", "b"]


@at_every_size
def test_wait_raises_only_the_failure_that_poisoned_its_variable(engine):
    a, b, clean = Var(), Var(), Var()
    engine.push(fail, [clean], [a], name="a")
    engine.push(fail, [clean], [b], name="b")
    settle(engine)
    assert reported_by(engine.wait, clean) == []
    assert reported_by(engine.wait, b) == ["b"]
    assert reported_by(engine.wait, b) == []
    assert reported_by(engine.waitall) == ["a"]


@pytest.mark.parametrize("next_wait", ["wait", "waitall"])
def test_wait_raises_the_earliest_of_failures_that_met(engine, next_wait):
    a, b, both = Var(), Var(), Var()
    slow = Gate(engine, writes=[a], name="earlier")
    engine.push(fail, writes=[b], name="later")
    engine.push(nothing, [b, a], [both])
    slow.open(ValueError())
    assert reported_by(engine.wait, both) == ["earlier"]
    wait = (engine.wait, both) if next_wait == "wait" else (engine.waitall,)
    assert reported_by(*wait) == ["later"]


def test_wait_on_several_variables_raises_the_earliest_and_leaves_the_rest(engine):
    a, b = Var(), Var()
    engine.push(fail, writes=[a], name="a")
    engine.push(fail, writes=[b], name="b")
    assert reported_by(engine.wait, b, a) == ["a"]
    assert reported_by(engine.waitall) == ["b"]


@at_every_size
def test_threads_that_wait_at_the_same_time_each_get_the_error(engine):
    v = Var()
    gate = Gate(engine, writes=[v], name="bad")
    waiters = [blocked_in(raised_by, *wait) for wait in [(engine.wait, v), (engine.waitall,)] * 3]
    gate.open(ValueError())
    errors = [waiter.result(TIMEOUT) for waiter in waiters]
    assert [error.name for error in errors] == ["bad"] * 6
    assert len({id(error) for error in errors}) == 6  # A shared one would mix their tracebacks.
    assert reported_by(engine.waitall) == ["bad"]


@pytest.mark.parametrize("theirs", ["wait", "waitall"])
@pytest.mark.parametrize("mine", ["wait", "waitall"])
def test_the_pusher_still_gets_a_failure_that_another_thread_reported(engine, theirs, mine):
    v = Var()
    waits = {"wait": (engine.wait, v), "waitall": (engine.waitall,)}
    engine.push(fail, writes=[v], name="bad")
    assert in_thread(reported_by, *waits[theirs]).result(TIMEOUT) == ["bad"]
    assert in_thread(reported_by, *waits[theirs]).result(TIMEOUT) == []
    assert reported_by(engine.wait, Var()) == []
    assert reported_by(*waits[mine]) == ["bad"]
    assert reported_by(engine.wait, v) == reported_by(engine.waitall) == []


def test_a_failure_outlives_the_thread_that_pushed_it(engine):
    in_thread(engine.push, fail, name="orphan").result(TIMEOUT)
    assert reported_by(engine.waitall) == ["orphan"]


@at_every_size
@on_both_queues
def test_a_report_lifts_poison_only_for_later_pushes(engine, wrap):
    v, slow, out, log = Var(), Var(), Var(), []
    gate = Gate(engine, writes=[slow])
    engine.push(fail, writes=[v], name="bad")
    engine.push(wrap(lambda: log.append("before")), [v, slow], [out])
    assert reported_by(engine.wait, v) == ["bad"]
    engine.push(wrap(lambda: log.append("after")), [v, out])
    gate.open()
    assert reported_by(engine.wait, out) == reported_by(engine.waitall) == []
    assert log == ["after"]


def test_a_failure_that_nobody_has_reported_keeps_skipping(engine):
    v = Var()
    engine.push(fail, writes=[v], name="bad")
    settle(engine)
    engine.push(as_native(nothing), writes=[v])
    assert reported_by(engine.waitall) == ["bad"]
    assert counts(engine) == (0, 1, 1)


@pytest.mark.parametrize("how", ["failed", "skipped"])
def test_an_empty_variable_has_no_value_until_a_pure_write_succeeds(engine, how):
    v, cause, log = Var(empty=True), ValueError("no value"), []
    upstream = v if how == "failed" else Var()
    engine.push(throw, writes=[upstream], args=[cause])
    if how == "skipped":
        engine.push(nothing, [upstream], [v])
    for _ in range(3):
        assert raised_by(engine.wait, v).__cause__ is cause
    assert reported_by(engine.waitall) == []

    for writes in ([], [v], [Var()]):
        engine.push(log.append, [v], writes, args=["read"], name="reader")
        error = raised_by(engine.waitall)
        assert (error.name, error.__cause__, error.others) == ("reader", cause, [])
        assert raised_by(engine.wait, v).__cause__ is cause

    engine.push(fail, writes=[v], name="retry")
    assert reported_by(engine.waitall) == reported_by(engine.wait, v) == ["retry"]

    engine.push(log.append, writes=[v], args=["write"])
    engine.push(log.append, reads=[v], args=["read"])
    assert reported_by(engine.wait, v) == reported_by(engine.waitall) == []
    assert (log, v.version) == (["write", "read"], 1)


def test_an_empty_variable_that_was_once_written_recovers_like_any_other(engine):
    v = Var(empty=True)
    engine.push(nothing, writes=[v])
    engine.push(fail, writes=[v], name="bad")
    assert reported_by(engine.wait, v) == ["bad"]
    engine.push(nothing, reads=[v])
    assert reported_by(engine.wait, v) == reported_by(engine.waitall) == []


class MissingFile(Exception):
    def __init__(self, path):
        super().__init__(f"cannot find {path}")


def test_an_empty_variable_skipped_after_the_report_keeps_the_same_cause(engine):
    v, slow, result = Var(), Var(), Var(empty=True)
    gate = Gate(engine, writes=[slow])
    engine.push(throw, writes=[v], args=[MissingFile("weights")])
    engine.push(nothing, [v, slow], [result])
    assert str(raised_by(engine.wait, v).__cause__) == "cannot find weights"
    gate.open()
    assert str(raised_by(engine.wait, result).__cause__) == "cannot find weights"


def test_an_empty_variable_is_not_blamed_on_a_failure_reported_before_its_push(engine):
    a, b, both, result = Var(), Var(), Var(), Var(empty=True)
    engine.push(fail, writes=[a], name="handled")
    engine.push(fail, writes=[b], name="culprit")
    engine.push(nothing, [a, b], [both])
    assert reported_by(engine.wait, both) == ["handled"]
    engine.push(nothing, [both], [result])
    assert reported_by(engine.wait, result) == ["culprit"]
    assert reported_by(engine.wait, result) == ["culprit"]
