"""A failure that leaves a variable without a value is raised again, yet keeps nothing alive."""

import gc
import weakref

import pytest

from tests.children import run_script
from weftline import engine

TIMEOUT = 20


def fail(error):
    raise error


def cause_of(wait, *args):
    with pytest.raises(engine.OperatorError) as caught:
        wait(*args, timeout=TIMEOUT)
    return caught.value.__cause__


class Result:
    def __init__(self):
        self.__engine_var__ = engine.Var(empty=True)


@pytest.mark.parametrize("mode", ["threaded", "naive"])
def test_a_result_is_freed_although_its_own_failure_leads_back_to_it(mode):
    def attempt(e):
        result = Result()
        with pytest.raises(engine.OperatorError):
            e.push(lambda: fail(ValueError(result)), writes=[result])
            e.waitall(TIMEOUT)
        return weakref.ref(result)

    with engine.Engine(mode=mode, workers=1) as e:
        reference = attempt(e)
        gc.collect()
        assert reference() is None


def test_the_cause_is_the_same_object_while_it_is_held_and_a_twin_afterwards():
    with engine.Engine(workers=1) as e:
        out = engine.Var(empty=True)
        e.push(lambda: fail(KeyError("lost", 3)), writes=[out])
        first = cause_of(e.wait, out)
        assert cause_of(e.wait, out) is first
        del first
        gc.collect()
        assert repr(cause_of(e.wait, out)) == "KeyError('lost', 3)"


def test_reporting_leaves_a_generator_in_the_traceback_running():
    def serve():
        while True:
            done = yield
            try:
                fail(ValueError())
            except ValueError as error:
                done(error)

    server, out = serve(), engine.Var(empty=True)
    next(server)
    with engine.Engine(workers=1) as e:
        e.push_async(server.send, writes=[out])
        assert isinstance(cause_of(e.wait, out), ValueError)
    assert server.gi_frame is not None


def test_a_variable_without_a_value_never_blames_a_failure_that_was_already_lifted():
    a, b, both, out = engine.Var(), engine.Var(), engine.Var(), engine.Var(empty=True)
    first, second = ValueError("first"), ValueError("second")
    with engine.Engine(workers=1) as e:
        e.push(fail, writes=[a], args=(first,))
        e.push(fail, writes=[b], args=(second,))
        e.push(int, [a, b], [both])
        assert cause_of(e.wait, both) is first
        e.push(int, [both], [out])
        assert [cause_of(e.wait, out), cause_of(e.wait, out)] == [second, second]


def test_a_finalizer_may_use_an_engine_that_is_being_collected_with_it():
    script = """
        import gc
        from weftline import engine

        class Owner:
            def __init__(self):
                self.engine, self.cycle = engine.Engine(mode="naive"), self
                self.engine.push(int)

            def __del__(self):
                self.engine.waitall(20)
                print(self.engine.stats()["completed"], end="")

        for _ in range(20):
            Owner()
            gc.collect()
    """
    assert run_script(script, env={"MALLOC_PERTURB_": "165"}).stdout == "1" * 20


@pytest.mark.parametrize("waits_for_all", [False, True])
def test_keeping_one_error_does_not_keep_later_failures(waits_for_all):
    def error_of(e, argument):
        var = engine.Var()
        e.push(lambda argument: 1 / 0, writes=[var], args=(argument,), infer=False)
        try:
            e.waitall(TIMEOUT) if waits_for_all else e.wait(var, timeout=TIMEOUT)
        except engine.OperatorError as error:
            return error

    with engine.Engine(workers=1) as e:
        kept, argument = error_of(e, None), Result()
        reference = weakref.ref(argument)
        assert kept is not None and error_of(e, argument) is not None
        del argument
        gc.collect()
        assert reference() is None


def test_an_exception_that_cannot_be_described_is_still_raised_once():
    class Odd(Exception):
        args = None

    with engine.Engine(workers=1) as e:
        e.push(fail, args=(Odd(),))
        assert isinstance(cause_of(e.waitall), Odd)


def test_done_may_be_called_after_its_engine_was_dropped():
    script = """
        import gc, signal
        from weftline import engine

        def keep_and_interrupt(done):
            kept.append(done)
            signal.setitimer(signal.ITIMER_REAL, 0.2)

        def interrupt(number, frame):
            raise KeyboardInterrupt

        kept, var = [], engine.Var()
        signal.signal(signal.SIGALRM, interrupt)
        try:
            engine.Engine(mode="naive").push_async(keep_and_interrupt, writes=[var])
        except (KeyboardInterrupt, engine.OperatorError):
            gc.collect()
        kept.pop()()
        print(var.ready)
    """
    assert run_script(script, env={"MALLOC_PERTURB_": "165"}).stdout == "True\n"
