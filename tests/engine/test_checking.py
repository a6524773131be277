"""`check` fails an operator that changes an array which it declared only as read."""

import numpy as np
import pytest

from tests.children import run_script
from tests.engine.harness import TIMEOUT, Wrapper, fail, nothing, raised_by, reported_by
from tests.engine.machine_code import ADD_ONE, copy, increment, new_counter
from tests.engine.outcomes import error_of, in_every_mode
from weftline.engine import EngineError, Native, Var


@pytest.fixture
def checked(open_engine):
    return open_engine(workers=2, check=True)


def change(x):
    x[...] = 1


def replayed(engine, x):
    with engine.capture() as graph:
        engine.push(change, [x], args=[x], name="liar")
    graph.replay()


def wrapped(engine, x):
    wrapper = Wrapper(x, Var())
    engine.push(change, [wrapper], args=[wrapper], name="liar")


LIES = {
    "argument": lambda e, x: e.push(change, [x], args=[x], name="liar"),
    "closure": lambda e, x: e.push(lambda: change(x), [x], name="liar"),
    "reads from a generator": lambda e, x: e.push(lambda: change(x), iter([x]), name="liar"),
    "view": lambda e, x: e.push(change, [x], args=[x[:1]], name="liar"),
    "kernel": lambda e, x: e.push(increment, [x], args=[x], infer=False, name="liar"),
    "bound": lambda e, x: e.push(increment.bind(x), [x], infer=False, name="liar"),
    "native": lambda e, x: e.push(Native(ADD_ONE, x.ctypes.data), [x], name="liar"),
    "asynchronous": lambda e, x: e.push_async(lambda d: (d(), change(x)), [x], name="liar"),
    "wrapper": wrapped,
    "replay": replayed,
}


@in_every_mode
@pytest.mark.parametrize("lie", LIES)
def test_changing_what_is_only_read_is_a_failure(open_engine, mode, lie):
    engine, x = open_engine(mode=mode, workers=1, check=True), new_counter()
    error = error_of(LIES[lie], engine, x) or raised_by(engine.waitall)
    assert (error.name, type(error.__cause__)) == ("liar", EngineError)
    assert "only as read" in str(error)


def test_a_change_after_fn_has_returned_and_before_done_is_caught(checked):
    x, pushed = np.zeros(1), Var()

    def start(done):
        checked.push(lambda: (change(x), done()), writes=[pushed])

    checked.push_async(start, [x], name="liar")
    assert reported_by(checked.waitall) == ["liar"]


def test_the_failure_poisons_and_reaches_a_future(checked):
    x, v = np.zeros(1), Var()
    future = checked.submit(change, [x], [v], args=[x])
    dependent = checked.submit(nothing, [v])
    assert isinstance(future.exception(TIMEOUT), EngineError)
    assert dependent.exception(TIMEOUT) is future.exception()


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.zeros(()),
        lambda: np.zeros((4, 6))[::-1, ::2].T,
        lambda: np.zeros(3, ">i2"),
        lambda: np.zeros(2, [("a", "u1"), ("b", "f8")]),
        lambda: np.full(3, None),
        lambda: np.zeros(2, "datetime64[s]"),
        lambda: np.full(3, np.nan),
        lambda: np.ma.masked_array([5.0, 6.0], [True, False]),
    ],
)
def test_any_array_is_checked_and_none_falsely_accused(checked, make):
    x = make()
    checked.push(nothing, [x], name="honest")
    checked.waitall(TIMEOUT)
    checked.push(change, [x], args=[x], name="liar")
    assert reported_by(checked.waitall) == ["liar"]


def test_honest_operators_pass(checked):
    x, y = np.zeros(100), np.zeros(100)
    for _ in range(20):
        checked.push(increment, args=[x])
        checked.push(copy, args=(x, y))
        checked.push(np.sum, [x], args=[x])
        checked.push(np.add, [x], [x[:50]], args=(x[:50], 1, x[:50]))
        checked.push(change, args=[y])
        checked.push(nothing, [np.zeros((0, 3))])
    assert reported_by(checked.waitall) == []
    assert x[0] == 40


def test_an_operators_own_exception_is_not_replaced(checked):
    x = np.zeros(1)
    checked.push(lambda: (change(x), fail()), [x])
    assert str(raised_by(checked.waitall).__cause__) == "boom"


def test_configure_turns_it_on_and_off_for_pushes_and_for_older_graphs(engine):
    x = np.zeros(1)
    with engine.capture() as graph:
        engine.push(increment, [x], args=[x], infer=False, name="replayed")
    for check in (False, True, False):
        engine.configure(check=check)
        graph.replay()
        assert reported_by(engine.waitall) == ["replayed"] * check
        engine.push(increment, [x], args=[x], infer=False, name="pushed")
        assert reported_by(engine.waitall) == ["pushed"] * check


SCRIPT = """
    import numpy as np
    from weftline import engine

    x = np.zeros(1)
    try:
        print(engine.submit(x.fill, [x], args=[1]).exception(20) is not None)
    except ValueError as error:
        print(error)
"""


@pytest.mark.parametrize(("value", "expected"), [("1", "True"), (" Off ", "False"), ("", "False")])
def test_the_environment_sets_it_for_the_default_engine(value, expected):
    assert run_script(SCRIPT, env={"WEFTLINE_CHECK": value}).stdout.strip() == expected


def test_a_bad_value_in_the_environment_is_named_with_the_choices():
    message = run_script(SCRIPT, env={"WEFTLINE_CHECK": "maybe"}).stdout
    assert "WEFTLINE_CHECK" in message and "true" in message and "'maybe'" in message
