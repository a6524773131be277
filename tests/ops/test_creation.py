import numpy as np
import pytest

from weftline import engine, ops
from weftline.ops import declaration

DTYPES = ["bool", "int8", "uint16", "int64", "uint64", "float32", "float64"]


def assert_same(ours, theirs):
    np.testing.assert_array_equal(ours.asnumpy(), theirs, strict=True)


def strides_of(array):
    return array.__engine_array__().strides


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), 0, 5, (3, 0), [2, 3, 4], (300, 301)])
def test_constants_match_numpy(shape, dtype):
    assert_same(ops.zeros(shape, dtype), np.zeros(shape, dtype))
    assert_same(ops.ones(shape, dtype=dtype), np.ones(shape, dtype))
    assert_same(ops.full(shape, 7, dtype), np.full(shape, 7, dtype))
    assert ops.empty(shape, dtype).asnumpy().shape == np.empty(shape).shape


def test_the_defaults_are_float32_and_int64():
    floats = [ops.empty(1), ops.zeros(1), ops.ones(1), ops.full(1, 1.0), ops.eye(1)]
    floats += [ops.arange(1.0), ops.linspace(0, 1), ops.full(1, [1.0])]
    assert {each.dtype.name for each in floats} == {"float32"}
    assert ops.full(1, 1).dtype == ops.arange(1).dtype == np.int64
    assert ops.full(1, True).dtype == bool
    assert ops.full(1, np.float64(1)).dtype == ops.arange(np.float64(1)).dtype == np.float64


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1.9, "int8"),
        (0.1, "float64"),
        ([0.1, 0.2, 0.3], "float64"),
        (2**64 - 1, "uint64"),
        (2**63, None),
        (2**70, "float64"),
        (np.nan, "float32"),
        (np.int8(-3), None),
        (np.arange(2).reshape(2, 1), None),
        (np.ones((1, 1, 3)), None),
    ],
)
def test_full_casts_and_broadcasts(value, dtype):
    assert_same(ops.full((2, 3), value, dtype), np.full((2, 3), value, dtype))


def test_equal_fill_values_of_different_kinds_are_told_apart():
    assert [ops.full((), x).dtype.kind for x in (1, 1.0, True)] == ["i", "f", "b"]
    assert [np.signbit(ops.full((), x).item()) for x in (0.0, -0.0)] == [False, True]


def test_new_numbers_need_no_new_plan(monkeypatch):
    def create(x):
        made = [ops.full(3, x), ops.full_like(like, x), ops.arange(x, x + 3), ops.linspace(x, 9, 3)]
        return [each.tolist()[0] for each in made]

    like = ops.zeros(3)
    create(1.0)
    monkeypatch.setattr(declaration.Operator, "step", None)
    assert create(2.5) == [2.5] * 4


def test_empty_pushes_nothing_and_can_be_written_in_parts():
    before = engine.stats()["pushed"]
    x, y = ops.empty(1000), ops.empty_like(np.zeros(3))
    assert engine.stats()["pushed"] == before
    x[:500], x[500:] = 1, 2
    assert (x.asnumpy().sum(), y.dtype) == (1500, np.float64)


@pytest.mark.parametrize("order", "KACF")
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
@pytest.mark.parametrize("shape", [None, (4, 5, 6), (7, 2)])
def test_like_follows_numpy_in_order_and_shape(order, axes, shape):
    a = np.zeros((2, 3, 4), np.int8).transpose(axes)
    for name, fill in [("zeros_like", ()), ("ones_like", ()), ("full_like", (2.5,))]:
        ours = getattr(ops, name)(ops.from_numpy(a), *fill, order=order, shape=shape)
        theirs = getattr(np, name)(a, *fill, order=order, shape=shape)
        assert_same(ours, theirs)
        assert strides_of(ours) == theirs.strides
    assert strides_of(ops.empty_like(ops.from_numpy(a), order=order, shape=shape)) == theirs.strides


def test_like_does_not_depend_on_the_prototypes_values():
    failed = ops.take(ops.zeros(3), [5])
    assert ops.ones_like(failed).tolist() == ops.full_like(failed, 1).tolist() == [1]
    with pytest.raises(engine.OperatorError):
        ops.waitall()


@pytest.mark.parametrize(
    ("arguments", "dtype"),
    [
        ((5000,), "int64"),
        ((0,), "int64"),
        ((5, 1), "int64"),
        ((10, -10, -3), "int8"),
        ((300,), "uint8"),
        ((5, 0, -1), "uint8"),
        ((2**64 - 5, 2**64 - 1), "uint64"),
        ((2**62, 2**62 + 3), "int64"),
        ((0, 5, 0.5), "int64"),
        ((-3, 3, 0.5), "int64"),
        ((0.3, 700, 0.1), "float32"),
        ((0.3, 700, 0.1), "float64"),
        ((1, 1.3, 0.1), "float64"),
        ((0, 1, np.inf), "float64"),
        ((2,), "bool"),
    ],
)
def test_arange_matches_numpy(arguments, dtype):
    assert_same(ops.arange(*arguments, dtype=dtype), np.arange(*arguments, dtype=dtype))


def test_arange_takes_keywords_and_0d_arrays():
    assert ops.arange(stop=3).tolist() == ops.arange(ops.array(3)).tolist() == [0, 1, 2]
    assert ops.arange(5, step=2).tolist() == [0, 2, 4]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("endpoint", [True, False])
@pytest.mark.parametrize(
    "arguments",
    [(0, 1), (-7.3, 9.1, 5001), (3, -3, 8), (2, 2, 3), (1, 2, 1), (1, 2, 0), (0, 1e-323)],
)
def test_linspace_matches_numpy(arguments, endpoint, dtype):
    options = {"endpoint": endpoint, "dtype": dtype, "retstep": True}
    ours, our_step = ops.linspace(*arguments, **options)
    theirs, their_step = np.linspace(*arguments, **options)
    assert_same(ours, theirs)
    np.testing.assert_equal(our_step, their_step)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["bool", "float64"])
@pytest.mark.parametrize(
    "arguments", [(0,), (3,), (2, 5, 1), (5, 2, -2), (3, 3, 9), (3, 0), (1, 4, 2), (300, 200, -7)]
)
def test_eye_matches_numpy(arguments, dtype, order):
    options = {"dtype": dtype, "order": order}
    assert_same(ops.eye(*arguments, **options), np.eye(*arguments, **options))


CREATORS = {
    "zeros": lambda xp, **options: xp.zeros(4, **options),
    "ones_like": lambda xp, **options: xp.ones_like(xp.zeros(4, **_device(options)), **options),
    "full": lambda xp, **options: xp.full(4, [0.1, 2, 3, 4], **options),
    "full_scalar": lambda xp, **options: xp.full(4, np.float64(0.1), **options),
    "full_like": lambda xp, **options: xp.full_like(np.zeros(4), [0.1, 2, 3, 4], **options),
    "arange": lambda xp, **options: xp.arange(0.1, 4, **options),
    "linspace": lambda xp, **options: xp.linspace(0, 1, 4, **options),
    "eye": lambda xp, **options: xp.eye(4, **options),
}


def _device(options):
    return {"device": options["out"].device} if "out" in options else {}


@pytest.mark.parametrize("step", [1, -2])
@pytest.mark.parametrize("create", CREATORS.values(), ids=CREATORS)
def test_out_gives_the_dtype_and_device(create, step):
    expected = create(np, dtype="float64")
    whole = ops.full((4 * abs(step), *expected.shape[1:]), 9, "float64", device=engine.cpu(1))
    out = whole[::step]
    assert create(ops, out=out) is out
    assert_same(out, expected)
    assert (whole.asnumpy() == 9).sum() == whole.size - out.size


@pytest.mark.parametrize("create", CREATORS.values(), ids=CREATORS)
def test_device_places_the_result(create):
    assert create(ops, device=engine.cpu(1)).device is engine.cpu(1)


@pytest.mark.parametrize(
    ("error", "create"),
    [
        (ValueError, lambda xp: xp.zeros(-1)),
        (TypeError, lambda xp: xp.ones(2.5)),
        (ValueError, lambda xp: xp.empty((2**40, 2**40))),
        (ValueError, lambda xp: xp.zeros(2, order="K")),
        (TypeError, lambda xp: xp.zeros(2, "no such type")),
        (ValueError, lambda xp: xp.full(3, [1, 2])),
        (OverflowError, lambda xp: xp.arange(300, 302, dtype="int8")),
        (ZeroDivisionError, lambda xp: xp.arange(0, 1, 0)),
        (ValueError, lambda xp: xp.arange(np.nan)),
        (ValueError, lambda xp: xp.arange(np.inf)),
        (TypeError, lambda xp: xp.arange()),
        (TypeError, lambda xp: xp.arange(3, dtype=bool)),
        (ValueError, lambda xp: xp.linspace(0, 1, -1)),
        (TypeError, lambda xp: xp.linspace(0, 1, 2.5)),
        (ValueError, lambda xp: xp.eye(-1)),
    ],
)
def test_errors_are_numpys(error, create):
    for xp in (np, ops):
        with pytest.raises(error):
            create(xp)


def test_what_cannot_be_done_is_named():
    with pytest.raises(OverflowError, match="300 is out of bounds for int8"):
        ops.full(2, 300, "int8")
    with pytest.raises(TypeError, match="complex64 is not supported"):
        ops.zeros(2, "complex64")
    with pytest.raises(TypeError, match="linspace takes real numbers, got list"):
        ops.linspace([0, 1], 2)
    with pytest.raises(ValueError, match="does not fit"):
        ops.arange(3, out=ops.zeros(4))
    with pytest.raises(TypeError, match="out must be an NDArray"):
        ops.full(3, 1, out=[0, 0, 0])
