import math

import numpy as np
import pytest

from tests.children import run_script
from weftline import engine, ops
from weftline.ops import declaration, random

COUNT = 200_000
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.fixture(autouse=True)
def seeded():
    random.seed(2024)


def assert_uniform(fractions):
    """Kolmogorov and Smirnov's test, at a level of about one in a million."""
    ideal = (np.arange(fractions.size) + 0.5) / fractions.size
    assert np.abs(np.sort(fractions) - ideal).max() < 2.7 / math.sqrt(fractions.size)


def assert_uncorrelated(x, y):
    assert abs(np.corrcoef(x, y)[0, 1]) < 5 / math.sqrt(x.size)


def draws():
    made = [
        random.uniform(shape=30_001),
        random.normal(shape=30_001),
        random.randint(9, shape=9999),
    ]
    return np.concatenate([each.asnumpy() for each in made])


def test_the_words_are_those_of_splitmix64():
    random._seed(1234567, random.stream.get().state)
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert random.uniform(shape=3, dtype="float64").tolist() == [
        (x >> 12) / 2**52 for x in expected
    ]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_uniform_is_uniform(dtype):
    x, y = (random.uniform(-2, 6, COUNT, dtype).asnumpy() for _ in range(2))
    assert x.dtype == dtype
    assert -2 <= x.min() < x.max() < 6
    assert_uniform((x + 2) / 8)
    assert_uncorrelated(x[1:], x[:-1])
    assert_uncorrelated(x, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("direction", [1, -1])
def test_uniform_never_gives_high_even_when_it_rounds_there(dtype, direction):
    low, gap = dtype(1.5), direction * np.spacing(dtype(1.5))
    for high in (low + 2 * gap, np.full(1, low + 2 * gap)):
        assert set(random.uniform(low, high, 1000, dtype).tolist()) == {low, low + gap}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_normal_is_normal(dtype):
    x = (random.normal(3, 2, COUNT, dtype).asnumpy() - 3) / 2
    assert x.dtype == dtype
    assert_uniform(np.array([0.5 * math.erfc(-each / math.sqrt(2)) for each in x.tolist()]))
    assert abs((x**4).mean() - 3) < 0.1
    assert 3.8 < np.abs(x).max() < 6
    assert_uncorrelated(x[1:] ** 2, x[:-1] ** 2)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_randint_covers_the_whole_of_a_dtype(dtype):
    limits = np.iinfo(dtype)
    x = random.randint(limits.min, limits.max + 1, COUNT, dtype).asnumpy()
    assert x.dtype == dtype
    for byte in x.view(np.uint8).reshape(COUNT, -1).T:
        assert np.abs(np.bincount(byte, minlength=256) - COUNT / 256).max() < 170


@pytest.mark.parametrize("count", [3 * 2**30, 2**32 - 1, 3 * 2**32, 3 * 2**62])
def test_randint_favours_no_part_of_an_awkward_range(count):
    x = random.randint(5, 5 + count, COUNT, "uint64").asnumpy() - 5
    assert x.max() < count
    assert_uniform(x / count)
    assert np.abs(np.bincount((x % 3).astype(int)) / COUNT - 1 / 3).max() < 0.006


def test_randint_has_numpys_bounds():
    assert set(random.randint(-2, 2, 200).tolist()) == {-2, -1, 0, 1}
    assert set(random.randint(3, shape=200).tolist()) == {0, 1, 2}
    assert set(random.randint(0, 2, 200, bool).tolist()) == {False, True}
    assert random.randint(2**63 - 1, 2**63).item() == 2**63 - 1


def test_defaults_shapes_and_devices():
    assert [random.uniform().dtype, random.normal().dtype] == [np.float32] * 2
    assert (random.randint(2).dtype, random.normal().shape) == (np.int64, ())
    assert random.uniform(shape=(3, 0)).asnumpy().shape == (3, 0)
    assert random.normal([0, 1], device=engine.cpu(1)).device is engine.cpu(1)


def test_a_seed_takes_effect_in_order_and_seeds_differ():
    made = []
    for n in (1, 1, 2, 2**100, None):
        random.seed(n)
        made.append(random.uniform(shape=COUNT))
    first, again, *others = (each.asnumpy() for each in made)
    np.testing.assert_array_equal(first, again)
    for other in others:
        assert_uncorrelated(first, other)


def test_the_numbers_do_not_depend_on_the_threads():
    expected = draws()
    try:
        for workers, choice in [(1, "serial"), (2, "parallel"), (5, "parallel")]:
            engine.configure(workers=workers)
            random.seed(2024)
            with engine.tuner.force(choice):
                np.testing.assert_array_equal(draws(), expected)
    finally:
        engine.configure(workers=None)


@pytest.mark.parametrize("draw", [random.uniform, random.normal])
def test_array_parameters_broadcast_and_give_what_numbers_give(draw):
    first, second = [[0.1], [0.7]], ops.array([1, 2, 3])
    whole = draw(first, second, (4, 2, 3), "float64").asnumpy()
    random.seed(2024)
    np.testing.assert_array_equal(draw(0.7, 3, (4, 2, 3), "float64")[:, 1, 2], whole[:, 1, 2])
    assert draw(first, second).shape == (2, 3)


@pytest.mark.parametrize("step", [1, -2])
@pytest.mark.parametrize(
    ("draw", "dtype"),
    [(random.uniform, "float64"), (random.normal, "float32"), (random.randint, "i1")],
)
def test_out_gives_the_shape_dtype_and_device(draw, dtype, step):
    expected = draw(1, 9, 50, dtype).tolist()
    out = ops.zeros(50 * abs(step), dtype, device=engine.cpu(1))[::step]
    random.seed(2024)
    assert draw(1, 9, out=out) is out
    assert out.tolist() == expected


def test_new_parameters_need_no_new_plan(monkeypatch):
    random.uniform(0, 1, 3), random.normal(0, 1, 3), random.randint(0, 2, 3)
    monkeypatch.setattr(declaration.Operator, "step", None)
    made = random.uniform(5, 5.0, 3), random.normal(5.0, 0, 3), random.randint(5, 6, 3)
    assert [each.tolist() for each in made] == [[5] * 3] * 3


def test_each_replay_gives_the_next_numbers():
    expected = [random.normal(shape=1000).tolist() for _ in range(2)]
    random.seed(2024)
    with engine.capture() as graph:
        x = random.normal(shape=1000)
    for numbers in expected:
        graph.replay()
        assert x.tolist() == numbers


def test_a_failure_does_not_spoil_the_generator():
    random.uniform(out=ops.take(ops.zeros(3), [5]))
    assert 0 <= random.uniform().item() < 1
    with pytest.raises(engine.OperatorError):
        ops.waitall()


def test_a_bad_element_of_a_parameter_fails_at_the_wait():
    with pytest.raises(engine.OperatorError, match="scale cannot be negative"):
        random.normal(0, [1, -1]).wait_to_read()
    with pytest.raises(engine.OperatorError, match="cannot span"):
        random.uniform(0, [1, np.inf]).wait_to_read()


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "negative", lambda: random.seed(-1)),
        (TypeError, "integer", lambda: random.seed(1.5)),
        (OverflowError, "cannot span", lambda: random.uniform(-3e38, 3e38)),
        (OverflowError, "cannot span", lambda: random.uniform(0, np.nan)),
        (TypeError, "float32 or float64", lambda: random.uniform(dtype="int8")),
        (TypeError, "not supported", lambda: random.uniform(None)),
        (ValueError, "broadcast", lambda: random.uniform([0, 1], 2, shape=())),
        (ValueError, "negative", lambda: random.normal(0, -1)),
        (ValueError, "random.normal.*negative", lambda: random.normal(shape=-1)),
        (ValueError, "does not fit", lambda: random.normal(shape=2, out=ops.zeros(3))),
        (ValueError, "less than", lambda: random.randint(3, 3)),
        (ValueError, "out of bounds", lambda: random.randint(0, 257, dtype="uint8")),
        (TypeError, "integer or bool", lambda: random.randint(2, dtype="float32")),
        (TypeError, "one integer", lambda: random.randint([1, 2], 5)),
    ],
)
def test_bad_arguments_raise_at_the_call(error, message, call):
    with pytest.raises(error, match=message):
        call()


def test_importing_pushes_nothing_and_each_process_starts_afresh():
    script = """
        from weftline import engine, ops

        assert engine.stats()["pushed"] == 0
        print(ops.random.uniform(shape=4).tolist())
    """
    assert run_script(script).stdout != run_script(script).stdout


def test_a_child_can_draw_though_a_draw_was_pending_at_the_fork():
    run_script("""
        import os, threading
        from weftline import engine, ops

        gate, x = threading.Event(), ops.zeros(3)
        engine.push(gate.wait, writes=[x])
        ops.random.uniform(out=x)
        if os.fork() == 0:
            os._exit(0 if 0 <= ops.random.uniform().item() < 1 else 1)
        gate.set()
        assert os.wait()[1] == 0
    """)


@pytest.mark.parametrize("draw", [ops.random.uniform, ops.random.normal, ops.random.randint])
def test_size_is_another_name_for_shape(draw):
    assert draw(0, 5, size=(2, 3)).shape == (2, 3)
    with pytest.raises(TypeError, match="give only one"):
        draw(0, 5, 3, size=3)
