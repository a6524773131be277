import threading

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


@pytest.mark.parametrize(
    ("given", "used"), [("float32", "float32"), ("float64", "float64"), ("int64", "float64")]
)
def test_single_precision_is_kept_and_all_else_is_double(given, used):
    factor = cholesky.factorise(np.array([[4, 2], [2, 10]], given), 1, DEVICES)
    assert (factor.dtype, factor.tolist()) == (used, [[2, 0], [1, 3]])


def test_steps_on_separate_tiles_run_at_once(monkeypatch):
    together, solve_panel = threading.Barrier(2, timeout=20), cholesky.solve_panel

    def meet_the_other_row(tile, inverse):
        if inverse[0, 0] == 1:  # The first panel, whose two tiles are on different devices.
            together.wait()
        solve_panel(tile, inverse)

    monkeypatch.setattr(cholesky, "solve_panel", meet_the_other_row)
    factor = cholesky.factorise(np.diag([1.0, 4.0, 9.0]), 1, DEVICES)
    np.testing.assert_array_equal(factor, np.diag([1, 2, 3]))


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
