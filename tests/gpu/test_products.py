"""Matrix products, by cuBLAS and by the tiled kernel."""

import numpy as np
import pytest

from tests.engine.harness import raised_by
from tests.ops.test_algebra import MATMUL_SHAPES, sample
from weftline import engine, ops
from weftline.ops.gpu import cublas

GEMM = "cublasSgemmStridedBatched"
VIEWS = {
    "plain": lambda x, card: ops.array(x, device=card),
    "transposed": lambda x, card: ops.array(x.T, device=card).T,
    "padded": lambda x, card: ops.array(np.tile(x, 2), device=card)[..., : x.shape[-1]],
    "reversed": lambda x, card: ops.array(x[::-1], device=card)[::-1],
    "repeated": lambda x, card: ops.broadcast_to(ops.array(x[:1], device=card), x.shape),
}


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "bool"])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.thorough
def test_any_shape_and_layout_gives_numpys_product(view, dtype, card):
    for shapes in MATMUL_SHAPES:
        a, b = (view(sample(shape, dtype), card) for shape in shapes)
        np.testing.assert_array_equal((a @ b).asnumpy(), a.asnumpy() @ b.asnumpy(), strict=True)


def multiply(card, rows):
    """A plan is kept for each shape, so each test has its own."""
    a, b = sample((rows, 13), "float32"), sample((13, 7), "float32")
    return ops.array(a, device=card) @ ops.array(b, device=card), a @ b


def test_cublas_does_floats_without_a_kernel_of_ours(card, double):
    ours, expected = multiply(card, 101)
    assert (ours.asnumpy() == expected).all()
    assert (double.calls[GEMM], double.calls["cuLaunchKernel"]) == (1, 0)


def test_the_tiled_kernel_does_floats_without_cublas(card, monkeypatch):
    monkeypatch.setattr(cublas, "find", lambda: 0)
    ours, expected = multiply(card, 102)
    assert (ours.asnumpy() == expected).all()


def test_an_error_of_cublas_fails_the_product(card, double):
    double.fail(GEMM, 1)
    multiply(card, 103)
    assert "cuBLAS could not" in str(raised_by(engine.waitall).__cause__)
