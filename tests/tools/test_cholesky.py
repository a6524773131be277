import numpy as np
import pytest
from threadpoolctl import threadpool_info

from weftline import engine
from weftline.tools import cholesky

DEVICES = [engine.cpu(0), engine.cpu(1)]


@pytest.mark.parametrize(("order", "tile_size"), [(1, 1), (7, 1), (96, 8), (50, 16), (20, 64)])
def test_the_factor_is_numpys_and_the_plain_loops(order, tile_size):
    noise = np.random.default_rng(order).normal(size=(order, order))
    matrix = noise @ noise.T + np.eye(order)
    matrix.flags.writeable = False
    factor = cholesky.factorise(matrix, tile_size, DEVICES)
    np.testing.assert_allclose(factor, np.linalg.cholesky(matrix), rtol=0, atol=1e-11)
    np.testing.assert_array_equal(factor, cholesky.factorise_serially(matrix, tile_size))


def test_an_indefinite_matrix_fails_and_blas_gets_its_threads_back():
    before = threadpool_info()
    with pytest.raises(engine.OperatorError) as caught:
        cholesky.factorise(-np.eye(8), 2, DEVICES)
    assert isinstance(caught.value.__cause__, np.linalg.LinAlgError)
    assert threadpool_info() == before


@pytest.mark.parametrize(
    ("shape", "tile_size", "message"),
    [((2, 3), 1, "square"), ((4,), 1, "square"), ((2, 2), 0, "tile_size")],
)
def test_bad_arguments_are_refused(shape, tile_size, message):
    with pytest.raises(ValueError, match=message):
        cholesky.factorise(np.ones(shape), tile_size, DEVICES)
