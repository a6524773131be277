"""What a push takes, and F1: what it refuses at the call."""

import gc
import inspect
import sys

import numpy as np
import pytest

from tests.engine import machine_code
from tests.engine.harness import TIMEOUT, Gate, Wrapper, counts, fail, nothing, raised_by
from tests.engine.machine_code import copy, increment
from weftline import jit
from weftline.engine import EngineError, Native, Var, cpu, gpu, vars_of


def access_to(engine, holder, push):
    """Whether the operator that `push` queues "writes", "reads" or "ignores" the holder."""
    go_on = Var()
    gate = Gate(engine, writes=[go_on])
    push([go_on])
    access = "writes" if not all(v.ready for v in vars_of(holder)) else "reads"
    try:
        engine.wait(holder, write=True, timeout=0)
        access = "ignores"
    except TimeoutError:
        pass
    gate.open()
    engine.waitall(TIMEOUT)
    return access


@pytest.mark.parametrize("bound", [False, True])
@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("infer", [True, False])
def test_a_kernels_body_says_what_it_reads_and_writes(engine, bound, wrapped, infer):
    arrays = np.ones(3), np.zeros(3)
    x, y = (Wrapper(array, Var()) for array in arrays) if wrapped else arrays
    fn, args = (copy.bind(x, y), ()) if bound else (copy, (x, y))

    def push(reads):
        engine.push(fn, reads, args=args, infer=infer)

    found = [access_to(engine, holder, push) for holder in (x, y)]
    assert found == (["reads", "writes"] if infer else ["ignores", "ignores"])
    assert arrays[1].all()


def test_naming_a_kernels_output_as_a_read_does_not_hide_the_write(engine):
    x = np.zeros(3)
    assert access_to(engine, x, lambda r: engine.push(increment, [*r, x], args=[x])) == "writes"


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    ("listed", "infer", "expected"),
    [(False, True, "writes"), (True, True, "reads"), (False, False, "ignores")],
)
def test_a_callables_array_is_written_unless_a_list_names_it(
    engine, wrapped, listed, infer, expected
):
    array, seen = np.zeros(3), []
    x = Wrapper(array, Var()) if wrapped else array

    def push(reads):
        engine.push(
            lambda *a: seen.extend(a), reads + [x] * listed, args=(object(), x), infer=infer
        )

    assert access_to(engine, x, push) == expected
    assert seen[1] is array


def test_a_callables_array_is_also_read_unless_listed_as_a_write(engine):
    x = Wrapper(np.zeros(3), Var(empty=True))
    engine.push(fail, writes=[x])
    assert raised_by(engine.waitall)
    engine.push(nothing, args=[x])
    assert raised_by(engine.waitall)
    engine.push(nothing, writes=[x], args=[x])
    assert not raised_by(engine.waitall)


@pytest.mark.parametrize("collect", [list, tuple, set, iter, dict.fromkeys, lambda vs: vs[0]])
def test_variables_come_in_any_iterable_or_alone(engine, collect):
    v = Var()
    assert engine.push(nothing, None, collect([v])) is None
    engine.push(fn=nothing, writes=collect([v]), reads=collect([v]))
    engine.waitall(TIMEOUT)
    assert v.version == 2


def test_options_need_not_be_of_the_exact_built_in_types(engine):
    class Text(str):
        pass

    options = {"lane": "".join(["co", "py"]), "priority": np.int8(3), "always": np.True_}
    engine.push(fail, **{Text(key): value for key, value in options.items()}, name=Text("mine"))
    error = raised_by(engine.waitall)
    assert error.name == "mine"
    assert "cpu0-copy" in str(error)


@jit.kernel
def add_scalar(x, amount=1):
    x[0] += amount


def test_a_kernel_gets_the_scalars_of_its_own_push_and_its_defaults(engine):
    x = np.zeros(1)
    gate = Gate(engine, writes=[x])
    for args in [(x, 0.5), (x, 10), (x, np.float32(100)), (x,)]:
        engine.push(add_scalar, args=args)
    gate.open()
    engine.wait(x, timeout=TIMEOUT)
    assert x[0] == 111.5


def test_push_has_a_signature_for_help_to_show(engine):
    expected = ["fn", "reads", "writes", "args", "device", "lane", "priority", "name", "always"]
    for method in (engine.push, engine.push_async):
        assert [*inspect.signature(method).parameters][:10] == [*expected, "infer"]


@jit.kernel
def does_not_compile(x):
    x[0] = len({1, 2})


class Hostile:
    """Raises from whatever the engine asks of it."""

    def _refuse(self):
        raise ZeroDivisionError

    __bool__ = __iter__ = __engine_array__ = _refuse


def read_only():
    array = np.zeros(3)
    array.flags.writeable = False
    return array


def failing_midway():
    yield Var()
    raise ZeroDivisionError


NATIVE = Native(machine_code.RETURN_PAYLOAD)
BAD_PUSHES = {
    "fn is None": (TypeError, lambda x: {"fn": None}),
    "fn is a result": (TypeError, lambda x: {"fn": x}),
    "unknown keyword": (TypeError, lambda x: {"write": [x]}),
    "reads a number": (TypeError, lambda x: {"reads": 3}),
    "reads a string": (TypeError, lambda x: {"reads": "x"}),
    "reads the class": (TypeError, lambda x: {"reads": [Var]}),
    "writes None": (TypeError, lambda x: {"writes": [x, None]}),
    "writes a nested list": (TypeError, lambda x: {"writes": [[x]]}),
    "writes many, then junk": (TypeError, lambda x: {"writes": [x] * 100 + [0]}),
    "writes a bad holder": (TypeError, lambda x: {"writes": [Wrapper(x, (Var(), x))]}),
    "writes a failing iterator": (ZeroDivisionError, lambda x: {"writes": failing_midway()}),
    "args is an array": (TypeError, lambda x: {"args": x}),
    "args is a string": (TypeError, lambda x: {"args": "ab"}),
    "args is a dict": (TypeError, lambda x: {"args": {"x": x}}),
    "args has a failing holder": (ZeroDivisionError, lambda x: {"args": (x, Hostile())}),
    "args has a holder of no array": (TypeError, lambda x: {"args": (x, Wrapper([], Var()))}),
    "device is a string": (TypeError, lambda x: {"device": "cpu"}),
    "device is a list": (TypeError, lambda x: {"device": [cpu()]}),
    "device is the function": (TypeError, lambda x: {"device": cpu}),
    "device is absent": (EngineError, lambda x: {"device": gpu(99)}),
    "lane is unknown": (ValueError, lambda x: {"lane": "fast"}),
    "lane is a list": ((TypeError, ValueError), lambda x: {"lane": ["copy"]}),
    "priority is a float": (TypeError, lambda x: {"priority": 1.5}),
    "priority is None": (TypeError, lambda x: {"priority": None}),
    "priority is large": (ValueError, lambda x: {"priority": 2**31}),
    "priority is huge": (ValueError, lambda x: {"priority": -(2**100)}),
    "name is bytes": (TypeError, lambda x: {"name": b"name"}),
    "always has no truth": (ValueError, lambda x: {"always": x}),
    "infer has no truth": (ZeroDivisionError, lambda x: {"infer": Hostile()}),
    "kernel lacks an argument": (TypeError, lambda x: {"fn": copy}),
    "kernel has one too many": (TypeError, lambda x: {"fn": increment, "args": (x, x)}),
    "kernel gets a list": (TypeError, lambda x: {"fn": copy, "args": (x, [0.0])}),
    "kernel gets a bad dtype": (TypeError, lambda x: {"fn": copy, "args": (x, x.astype("O"))}),
    "kernel gets a huge int": (OverflowError, lambda x: {"fn": add_scalar, "args": (x, 2**64)}),
    "kernel writes read-only": (ValueError, lambda x: {"fn": copy, "args": (x, read_only())}),
    "kernel does not compile": (jit.CompileError, lambda x: {"fn": does_not_compile}),
    "kernel on a bad lane": (ValueError, lambda x: {"fn": increment, "lane": ""}),
    "bound kernel has args": (TypeError, lambda x: {"fn": increment.bind(x)}),
    "native has args": (TypeError, lambda x: {"fn": NATIVE}),
}


@pytest.mark.parametrize("case", BAD_PUSHES)
def test_a_bad_push_raises_queues_nothing_and_keeps_nothing(open_engine, case):
    expected, make = BAD_PUSHES[case]
    engine, x, v, w, name = open_engine(workers=1), np.zeros(3), Var(), Var(), f"the {case}"
    engine.push(nothing, [v, x], [w])
    engine.waitall(TIMEOUT)

    def fn(x):
        pass

    def references():
        gc.collect(1)
        return [*map(sys.getrefcount, (fn, x, v, w, name, *vars_of(x), NATIVE))]

    gc.disable()  # So that whatever cycles the exceptions leave are still young.
    try:
        before = references()
        for _ in range(3):
            good = {"fn": fn, "reads": [v], "writes": [w], "args": (x,), "name": name}
            with pytest.raises(expected):
                engine.push(**good | make(x))
        del good
        assert references() == before
    finally:
        gc.enable()
    assert engine.stats()["pushed"] == 1
    engine.push(nothing, writes=[v, w, x])
    engine.waitall(TIMEOUT)
    assert counts(engine) == (2, 0, 0)


@pytest.mark.parametrize("verb", ["push", "push_async"])
def test_a_call_that_does_not_fit_the_signature_raises(engine, verb):
    for args, keywords in [
        ((), {}),
        ((), {"reads": []}),
        ((nothing, [], [], ()), {}),
        ((nothing, []), {"reads": []}),
        ((nothing,), {"fn": nothing}),
    ]:
        with pytest.raises(TypeError):
            getattr(engine, verb)(*args, **keywords)
    assert engine.stats()["pushed"] == 0


def test_only_a_python_callable_can_be_asynchronous_or_a_finalizer(engine):
    v = Var()
    for fn in (increment, increment.bind(np.zeros(1)), NATIVE, "text"):
        with pytest.raises(TypeError, match="callable"):
            engine.push_async(fn, writes=[v])
        with pytest.raises(TypeError, match="callable"):
            engine.delete(v, fn)
    assert engine.stats()["pushed"] == 0
    engine.wait(v, timeout=TIMEOUT)


@pytest.mark.parametrize("timeout", ["1", [1], 1j, -1, float("nan")], ids=repr)
def test_a_bad_timeout_is_refused(engine, timeout):
    for wait in (engine.wait, engine.waitall):
        with pytest.raises(ValueError if isinstance(timeout, int | float) else TypeError):
            wait(timeout=timeout)


@pytest.mark.parametrize("junk", [None, 5, "x", [Var()], np.float64(1), bytearray(1)])
def test_what_has_no_variables_is_refused_everywhere(engine, junk):
    for verb in (vars_of, engine.wait, engine.delete):
        with pytest.raises(TypeError, match=type(junk).__name__):
            verb(junk)
    assert engine.stats()["pushed"] == 0


def test_a_keyword_that_was_built_at_run_time_means_the_same(engine):
    written = Var()
    engine.push(int, **{"WRITES".lower(): [written]})
    engine.waitall()
    assert written.version == 1
