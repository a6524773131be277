"""F7: what an `OperatorError` says, and that it survives pickling."""

import functools
import inspect
import pickle
import re
import threading

import numpy as np
import pytest

from tests.engine import machine_code
from tests.engine.harness import fail, nothing, raised_by
from weftline import jit
from weftline.engine import DeadlockError, EngineError, OperatorError, Var, cpu

HERE = r"\S*test_messages\.py"


def line_of(marker):
    lines = inspect.getsource(inspect.getmodule(line_of)).splitlines()
    return next(at for at, line in enumerate(lines, 1) if line.endswith(f"# {marker}"))


def check_axis():
    raise ValueError("Global reduction not supported yet")  # raises


def row_argmax():
    check_axis()  # calls


@jit.kernel
def overrun(x):
    for i in range(x.shape[0]):
        x[i + 1] = 0  # overruns


def test_the_errors_form_one_family():
    assert issubclass(EngineError, RuntimeError)
    assert issubclass(OperatorError, EngineError)
    assert issubclass(DeadlockError, EngineError)


def test_the_message_has_every_part(engine):
    v = Var()
    engine.push(row_argmax, writes=[v], device=cpu(1))  # pushes
    engine.push(nothing, reads=[v])
    engine.push(nothing, writes=[v])
    error = raised_by(engine.waitall)
    expected = [
        rf"\[\d\d:\d\d:\d\d\] {HERE}:{line_of('raises')}: ValueError: Global reduction not .* yet",
        r"Operator 'row_argmax' failed on cpu\(1\); 2 dependent operators were skipped\.",
        r"Stack trace:",
        rf"  \[bt\] \(0\) {HERE}:{line_of('raises')} in check_axis",
        rf"  \[bt\] \(1\) {HERE}:{line_of('calls')} in row_argmax",
        r"  \[bt\] \(2\) worker weftline-cpu1-compute-\d",
        r"Pushed at:",
        rf"  {HERE}:{line_of('pushes')} in test_the_message_has_every_part",
    ]
    for pattern, line in zip(expected, str(error).splitlines(), strict=True):
        assert re.fullmatch(pattern, line)
    assert (error.name, error.device, error.others) == ("row_argmax", cpu(1), [])


@pytest.mark.parametrize("bound", [False, True])
def test_a_kernels_fault_points_at_its_line(engine, bound):
    x = machine_code.new_counter()
    engine.push(overrun.bind(x)) if bound else engine.push(overrun, args=[x])
    message = str(raised_by(engine.wait, x))
    assert re.search(rf"^\S+ {HERE}:{line_of('overruns')}: IndexError", message)
    assert "Operator 'overrun' failed on cpu(0)" in message
    assert re.search(rf"{line_of('overruns')} in overrun\n.* worker weftline-cpu0-", message)


def test_the_message_names_the_worker_that_ran_the_operator(engine):
    def name_thread():
        raise ValueError(threading.current_thread().name)

    for lane in ("compute", "copy", "priority"):
        engine.push(name_thread, lane=lane)
        error = raised_by(engine.waitall)
        assert f"worker {error.__cause__}\n" in str(error)


def test_pushed_at_is_the_users_line_for_every_verb(engine):
    engine.push_async(fail)  # async
    engine.delete(Var(), fail)  # delete
    engine.push(lambda: engine.push(fail))  # nested
    error = raised_by(engine.waitall)
    for each, marker in zip((error, *error.others), ("async", "delete", "nested"), strict=True):
        assert re.search(rf"Pushed at:\n  {HERE}:{line_of(marker)} ", str(each))


class Nameless:
    def __call__(self):
        fail()


@pytest.mark.parametrize(
    ("fn", "name", "expected"),
    [
        (fail, None, "fail"),
        (functools.partial(fail, 1), None, "fail"),
        (Nameless(), None, "Nameless"),
        (fail, "{0} %s \N{SNOWMAN}", "{0} %s \N{SNOWMAN}"),
    ],
)
def test_an_operator_is_named_after_its_function_by_default(engine, fn, name, expected):
    engine.push(fn, name=name)
    error = raised_by(engine.waitall)
    assert error.name == expected
    assert expected in str(error)


def test_the_error_survives_pickling(engine):
    engine.push(row_argmax, device=cpu(1))
    engine.push(overrun, args=[machine_code.new_counter()])
    error = raised_by(engine.waitall)
    twin = pickle.loads(pickle.dumps(error))
    for before, after in zip((error, *error.others), (twin, *twin.others), strict=True):
        assert type(after) is OperatorError
        assert (str(after), after.name, after.device) == (str(before), before.name, before.device)
        assert repr(after.__cause__) == repr(before.__cause__)


class HoldsLock(Exception):
    def __init__(self):
        super().__init__("the text")
        self.lock = threading.Lock()


class NeedsTwoArguments(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


class EmptyCollection(HoldsLock):
    def __len__(self):
        return 0


@pytest.mark.parametrize(
    "cause",
    [HoldsLock(), NeedsTwoArguments("the", "text"), EmptyCollection()],
    ids=lambda cause: type(cause).__name__,
)
def test_a_cause_that_cannot_be_pickled_is_replaced_by_its_text(engine, cause):
    engine.push_async(lambda done: done(cause))
    error = raised_by(engine.waitall)
    assert "the text" in str(pickle.loads(pickle.dumps(error)).__cause__)
    assert error.__cause__ is cause


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda engine, x: engine.push(overrun, x), "'x'; a push takes them as args="),
        (lambda engine, x: engine.push(nothing, x, x, x), "arguments go in args="),
        (lambda engine, x: engine.push(nothing()), "got NoneType; .* pass f itself"),
        (lambda engine, x: engine.push(nothing, read=[x]), "'read' .* takes fn, reads, writes"),
        (lambda engine, x: engine.submit(lambda v: v, x).result(), "arguments go in args="),
        (lambda engine, x: engine.wait([x, x]), r"wait\(\*items\)"),
        (lambda engine, x: engine.wait(engine.push(nothing)), "push returns None"),
        (lambda engine, x: engine.waitall(x), "timeout must be a number"),
    ],
)
def test_a_habit_from_another_library_is_told_what_to_write(engine, mistake, advice):
    with pytest.raises(TypeError, match=advice):
        mistake(engine, np.zeros(3))


def test_only_a_call_that_could_not_start_is_told_about_args(engine):
    engine.push(lambda v: v, np.zeros(3))
    assert "args=(...)" in str(raised_by(engine.waitall))
    engine.push(lambda: line_of())
    assert "args=(...)" not in str(raised_by(engine.waitall))
