import functools

import pytest

from weftline.engine import Engine, OperatorError, Var


async def coroutine():
    pass


def generator():
    yield 1


async def async_generator():
    yield 1


class Job:
    async def run(self):
        pass


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", ["threaded", "naive"])
@pytest.mark.parametrize(
    ("fn", "kind"),
    [
        (coroutine, "an async function"),
        (Job().run, "an async function"),
        (generator, "a generator function"),
        (functools.partial(generator), "a generator function"),
        (async_generator, "an async generator function"),
    ],
)
def test_a_function_whose_call_runs_nothing_fails(mode, fn, kind):
    ran, var = [], Var()
    with pytest.raises(OperatorError) as caught, Engine(mode=mode) as engine:
        engine.push(fn, writes=[var])
        engine.wait(var)
        ran.append(True)
    assert isinstance(caught.value.__cause__, TypeError)
    assert f"this is {kind}, so" in str(caught.value.__cause__)
    assert not ran


def test_a_plain_function_may_keep_and_return_a_generator():
    kept = {}
    with Engine() as engine:
        engine.push(lambda: kept.setdefault("numbers", generator()))
    assert list(kept["numbers"]) == [1]


def test_a_future_gives_the_generator():
    with Engine() as engine:
        assert list(engine.submit(generator).result()) == [1]
