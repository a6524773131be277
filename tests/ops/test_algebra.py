import numpy as np
import pytest

from tests.children import run_script
from tests.ops.reference import numpy_dot
from weftline import engine, ops

generator = np.random.default_rng(7)

MATMUL_SHAPES = [
    ((3,), (3,)),
    ((300,), (300,)),
    ((20, 30), (30,)),
    ((30,), (30, 20)),
    ((3, 3), (3, 3)),
    ((40, 1), (1, 50)),
    ((200, 1), (1,)),
    ((17, 33), (33, 9)),
    ((90, 70), (70, 110)),
    ((700, 3, 3), (700, 3, 2)),
    ((30, 4, 6), (6, 10)),
    ((3, 5, 6), (3, 6, 13)),
    ((3, 9, 40), (3, 40, 40)),
    ((30, 1, 9), (9, 10)),
    ((12, 6), (5, 6, 10)),
    ((2, 1, 3, 9, 7), (4, 1, 7, 8)),
    ((5, 20, 30), (30,)),
    ((200,), (3, 200, 1)),
    ((4, 0), (0, 50)),
    ((40, 0), (0, 50)),
    ((0, 40), (40, 50)),
    ((40, 40), (40, 0)),
    ((0, 20, 20), (20, 20)),
    ((0,), (0,)),
]


def sample(shape, dtype):
    """Small whole numbers, so that a float sum is exact in any order."""
    if dtype == "bool":
        return np.asarray(generator.random(shape) < 0.2)
    return np.asarray(generator.integers(-9, 10, shape)).astype(dtype)


def unaligned(x):
    moved = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


def packed(x):
    records = np.zeros(x.shape, [("value", x.dtype), ("padding", "u1")])
    records["value"] = x
    return records["value"]


LAYOUTS = {
    "fortran": np.asfortranarray,
    "transposed": lambda x: x.swapaxes(-1, -min(x.ndim, 2)).copy().swapaxes(-1, -min(x.ndim, 2)),
    "padded": lambda x: np.concatenate([x, x], axis=-1)[..., : x.shape[-1]],
    "stepped": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "reversed": np.flip,
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": unaligned,
    "packed": packed,
}


def check(name, a, b, *rest):
    ours = getattr(ops, name)(ops.from_numpy(a), ops.from_numpy(b), *rest).asnumpy()
    reference = numpy_dot if name == "dot" else getattr(np, name)
    np.testing.assert_array_equal(ours, np.asarray(reference(a, b, *rest)), strict=True)


def pushes_of(function, *arguments, **options):
    before = engine.stats()["pushed"]
    function(*arguments, **options)
    return engine.stats()["pushed"] - before


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint8", "bool"])
def test_matmul_matches_numpy(dtype):
    for left, right in MATMUL_SHAPES:
        check("matmul", sample(left, dtype), sample(right, dtype))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("arrange", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_gives_numpys_result(arrange, dtype):
    for left, right in MATMUL_SHAPES:
        a, b = sample(left, dtype), sample(right, dtype)
        for pair in [(arrange(a), b), (a, arrange(b)), (arrange(a), arrange(b))]:
            check("matmul", *pair)


@pytest.mark.parametrize("dtypes", [("f4", "f8"), ("i8", "f4"), ("bool", "u1"), ("i4", "u4")])
def test_dtypes_are_promoted(dtypes):
    check("matmul", sample((9, 20), dtypes[0]).T, sample((9, 11), dtypes[1]))


@pytest.mark.parametrize("order", [2, 20])
def test_nan_and_infinity_spread(order):
    a, b = np.zeros((order, order)), np.ones((order, order))
    a[0, 0], b[1, 1] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        check("matmul", a, b)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((), ()),
        ((), (2, 3)),
        ((4,), ()),
        ((4,), (4,)),
        ((9, 8), (8, 7)),
        ((2, 3, 4), (4,)),
        ((4,), (2, 4, 3)),
        ((2, 5, 6), (3, 2, 6, 7)),
        ((2, 0), (3, 0, 2)),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_dot_matches_numpy(left, right, dtype):
    check("dot", sample(left, dtype), sample(right, dtype))


@pytest.mark.parametrize(
    "axes", [0, 1, (1, 1), ([1, 0], [1, 2]), [[-1, 0, 1], [0, 2, 1]], ((), ())]
)
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_tensordot_matches_numpy(axes, dtype):
    check("tensordot", sample((5, 6, 7), dtype), sample((7, 6, 5), dtype), axes)


def test_tensordot_sums_over_two_axes_by_default():
    check("tensordot", sample((3, 4, 5), "int64"), sample((4, 5), "int64"))
    check("tensordot", sample((), "int64"), sample((), "int64"), 0)


def test_the_operator_and_the_method():
    a = sample((4, 4), "int64")
    x = ops.array(a)
    for product in (x @ x, x @ a, a @ x, x.dot(x), x @ a.tolist()):
        assert product.tolist() == (a @ a).tolist()


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_out_may_overlap_an_operand_or_have_any_layout(dtype):
    a = sample((30, 30), dtype)
    x, out = ops.array(a), ops.zeros((30, 30), "float64").T
    assert ops.dot(x, x, out) is out
    assert ops.tensordot(x, x, 1, out=ops.empty_like(x)).tolist() == out.tolist()
    x @= x
    assert x.tolist() == out.tolist() == (a @ a).tolist()


def test_what_blas_can_take_is_not_copied():
    x, out = ops.ones((64, 64)), ops.empty((64, 64))
    for a, b in [(x, x.T), (x.T, x), (x[::2, :20], x[:20, 5:]), (x, x[:, 3]), (x[::2, 0], x[:32])]:
        assert pushes_of(ops.matmul, a, b) == 1
    assert pushes_of(ops.matmul, x, x, out=out) == pushes_of(ops.tensordot, x, x, (0, 1)) == 1


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_threads_share_a_stack(dtype):
    with engine.tuner.force("parallel"):
        check("matmul", sample((500, 12, 12), dtype), sample((500, 12, 12), dtype))
        check("matmul", sample((50, 20, 20), dtype), sample((50, 20, 20), dtype))
        check("matmul", sample((3, 1, 80, 80), dtype), sample((2, 80, 80), dtype))


@pytest.mark.parametrize(
    ("name", "left", "right", "rest", "error"),
    [
        ("matmul", (2, 3), (2, 3), (), ValueError),
        ("matmul", (3,), (), (), ValueError),
        ("matmul", (2, 3, 3), (4, 3, 3), (), ValueError),
        ("dot", (3,), (4,), (), ValueError),
        ("dot", (2, 3), (3, 4, 5), (), ValueError),
        ("tensordot", (2, 3), (3, 2), (), ValueError),
        ("tensordot", (2, 2), (2, 2), (([0, 1], [0]),), ValueError),
        ("tensordot", (2, 2), (2, 2), (([0, 0], [0, 1]),), ValueError),
        ("tensordot", (2, 2), (2, 2), (3,), IndexError),
        ("tensordot", (2, 2), (2, 2), (1.5,), TypeError),
    ],
)
def test_errors_are_numpys_and_name_the_shapes(name, left, right, rest, error):
    with pytest.raises(error):
        getattr(np, name)(np.ones(left), np.ones(right), *rest)
    with pytest.raises(error) as caught:
        getattr(ops, name)(ops.ones(left), ops.ones(right), *rest)
    assert str(caught.value).startswith(f"{name}(float32 {left}, float32 {right}): ")


def test_numpy_does_the_work_when_blas_is_not_found():
    run_script(
        f"""
        import numpy as np
        from weftline import ops
        from weftline.ops import blas

        calls, through_numpy = [], blas.through_numpy
        blas._SPELLINGS = ("absent_{{}}",)
        blas.through_numpy = lambda *operands: calls.append(through_numpy(*operands))
        generator = np.random.default_rng(7)
        for shapes in {MATMUL_SHAPES}:
            a, b = (generator.integers(-9, 10, shape).astype("float32") for shape in shapes)
            product = ops.from_numpy(a) @ ops.from_numpy(b)
            np.testing.assert_array_equal(product.asnumpy(), a @ b, strict=True)
        x = ops.ones((20, 20))
        x @= x.T
        assert x.tolist() == [[20] * 20] * 20
        assert len(calls) > 10
        """
    )


@pytest.mark.parametrize(
    ("left", "right", "forks"),
    [((400, 400), (400, 400), 5), ((9000, 2, 2), (9000, 2, 33), 30)],
    ids=["threaded", "small"],
)
def test_a_fork_during_products_hangs_neither_process(left, right, forks):
    run_script(
        f"""
        import os, signal, time
        import threadpoolctl
        from weftline import ops

        before = threadpoolctl.threadpool_info()
        x, y = ops.ones({left}), ops.ones({right})
        ops.waitall()
        for _ in range({forks}):
            products = [x @ y for _ in range(8)]
            time.sleep(0.001)
            if os.fork() == 0:
                signal.alarm(20)
                os._exit(int(((x @ y).asnumpy() != x.shape[-1]).any()))
            assert os.wait()[1] == 0
        assert all((each.asnumpy() == x.shape[-1]).all() for each in products)
        assert threadpoolctl.threadpool_info() == before
        """,
        env={"OPENBLAS_NUM_THREADS": "2"},
    )
