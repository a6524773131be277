"""An operator in flight has not ended, whatever becomes of those that were let in behind it."""

import concurrent.futures
import weakref

import pytest

from tests.engine.harness import TIMEOUT, Gate, fail, raised_by, reported_by
from weftline import engine, jit, ops

UNKNOWN = 999
MOMENT = 0.05  # Seconds for which a wait that must not end is tried.


@jit.kernel
def increment(x, count):
    for i in jit.prange(count):
        x[i] += 1


@pytest.fixture
def arrays(card, double):
    """Two on the card, with the kernel compiled and nothing pending."""
    x, y = ops.zeros(4, device=card), ops.zeros(4, device=card)
    engine.push(increment, args=(x, 0))
    engine.waitall()
    double.reset_counts()
    return x, y


def assert_unfinished(*variables):
    with pytest.raises(TimeoutError):
        engine.wait(*variables, timeout=MOMENT)


@pytest.mark.parametrize("lane", ["compute", "priority"])
def test_a_kernel_that_launches_nothing_ends_after_those_before_it(arrays, double, lane):
    (x, y), token = arrays, engine.Var()
    with double.hold("kernel"):
        engine.push(increment, args=(x, 4))
        engine.push(increment, reads=[x], writes=[token], args=(y, 0), lane=lane)
        assert_unfinished(token)
    engine.waitall()


def test_a_kernel_that_launches_nothing_fails_on_a_dead_card(arrays, double):
    x, y = arrays
    double.kill_at_launch()
    engine.push(increment, args=(x, 4))
    assert raised_by(engine.waitall)
    engine.push(increment, args=(y, 0), name="idle")
    assert reported_by(engine.waitall) == ["idle"]


@pytest.mark.parametrize("fate", ["skipped", "cancelled", "failed"])
def test_a_kernel_that_does_not_run_ends_after_those_before_it(arrays, double, fate):
    (x, y), token, cause, cleaned = arrays, engine.Var(), engine.Var(), engine.Var(poison=False)
    gate = Gate(engine, writes=[cause])
    with double.hold("kernel"):
        engine.push(increment, args=(x, 4))
        double.await_held()
        future = engine.submit(increment, [x, cause], [token], args=(y, 4), lane="priority")
        engine.push(int, [token], [cleaned], always=True)
        if fate == "cancelled":
            assert future.cancel()
        if fate == "failed":
            double.fail("cuStreamWaitEvent", UNKNOWN)
        gate.open(ValueError() if fate == "skipped" else None)
        assert_unfinished(cleaned)
    engine.wait(cleaned, timeout=TIMEOUT)
    with pytest.raises((ValueError, engine.EngineError, concurrent.futures.CancelledError)):
        future.result(TIMEOUT)


def test_cublas_is_not_called_on_a_stream_that_failed_to_wait(card, double):
    x = ops.ones((4, 4), device=card)
    engine.wait(x @ x)
    double.reset_counts()
    double.fail("cuStreamWaitEvent", UNKNOWN)
    with double.hold("upload"):
        ops.zeros((4, 4)).copyto(x)
        product = x @ x
        double.await_calls("cuStreamWaitEvent", 1)
    assert raised_by(engine.wait, product)
    assert double.calls["cublasSgemmStridedBatched"] == 0


def test_a_failure_on_one_card_skips_what_depends_on_it_on_another(arrays, double):
    (x, _), token = arrays, engine.Var()
    elsewhere = ops.zeros(4, device=engine.gpu(1))
    engine.push(increment, args=(elsewhere, 4))
    engine.waitall()
    double.kill_at_launch()
    with double.hold_next("kernel"):
        engine.push(increment, writes=[token], args=(x, 4), name="doomed")
        engine.push(increment, reads=[token], args=(elsewhere, 4))
        double.await_held()
        assert_unfinished(elsewhere)
    assert reported_by(engine.wait, elsewhere) == ["doomed"]
    assert elsewhere.tolist() == [1] * 4


def test_a_result_that_was_lost_in_flight_never_has_a_value(arrays, double):
    x, _ = arrays
    double.kill_at_launch()
    with double.hold("kernel"):
        lost = ops.exp(x)
        double.await_calls("cuEventRecord", 1)
        assert_unfinished(lost)
    first, second = raised_by(engine.wait, lost), raised_by(engine.wait, lost)
    assert second is not None and second.__cause__ is first.__cause__
    engine.push(int, reads=[lost], name="reader")
    assert reported_by(engine.waitall) == ["reader"]


def test_a_kernel_that_fails_for_want_of_a_value_keeps_its_name_until_it_ends(arrays, double):
    """Its failure takes the name and the kernel, and frees them when Python first sees it."""

    class Name(str):
        pass

    (x, _), lacking, name = arrays, engine.Var(empty=True), Name("regardless")
    engine.push(fail, writes=[lacking])
    assert raised_by(engine.waitall)
    with double.hold("kernel"):
        engine.push(increment, reads=[lacking], args=(x, 4), always=True, name=name)
        name = weakref.ref(name)
        double.await_held()
        assert_unfinished(x)
        assert raised_by(engine.wait, lacking)
        assert name() is not None
        assert [each.name for each in engine.pending()] == ["regardless"]
    assert reported_by(engine.waitall) == ["regardless"]


def test_a_worker_that_could_not_get_a_stream_tries_again(run_child):
    script = f"""
        from weftline import engine, ops

        engine.configure(mode="naive")
        double.fail("cuStreamCreate", {UNKNOWN})
        for _ in range(2):
            try:
                print(ops.ones(2).to(engine.gpu(0)).tolist())
            except engine.OperatorError as error:
                print(str(error.__cause__).split()[0])
    """
    said = run_child(script, capabilities=[80]).stdout.splitlines()
    assert said == ["cuStreamCreate", "[1.0, 1.0]"]
