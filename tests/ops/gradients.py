"""`check_gradient`: the one comparison of a backward pass with finite differences."""

import numpy as np

from weftline import ops
from weftline.ops import autograd

_STEP = 1e-6


def values(*shape, low=0.5, high=1.5, seed=0):
    """Float64s that are far enough apart for a step to cross no corner."""
    count = int(np.prod(shape))
    generator = np.random.default_rng([seed, *shape])
    places = generator.permutation(count) + generator.uniform(0.2, 0.8, count)
    return (low + (high - low) * places / max(count, 1)).reshape(shape)


def check_gradient(function, *inputs, hold=None):
    """The gradient of a weighted sum of the results is right for each of these NumPy arrays.

    `hold` makes the arrays that are recorded. The differences are always taken in float64, so an
    input of float32 only widens the tolerance.
    """
    arrays = [*map(hold or ops.array, inputs)]
    for each in arrays:
        each.attach_grad()
        each.grad[...] = np.nan  # So that a gradient which was never written is not taken for 0.
    with autograd.record():
        results = _as_list(function(*arrays))
    weights = [values(*each.shape, low=-1, high=2, seed=at) for at, each in enumerate(results)]
    autograd.backward(results, weights)
    is_coarse = any(each.dtype.name == "float32" for each in (*arrays, *results))
    tolerance = 1e-4 if is_coarse else 1e-6
    for at, each in enumerate(arrays):
        grad = each.grad
        assert (grad.shape, grad.device) == (each.shape, each.device)
        assert grad.dtype.name == each.dtype.name
        expected = _differences(function, arrays, inputs, weights, at)
        np.testing.assert_allclose(grad.asnumpy(), expected, tolerance, tolerance, False, f"{at=}")


def _differences(function, arrays, inputs, weights, at):
    def total(index, step):
        moved = [np.array(each, np.float64) for each in inputs]
        moved[at][index] += step
        operands = (ops.array(x, device=like.device) for x, like in zip(moved, arrays, strict=True))
        results = _as_list(function(*operands))
        return sum((x.asnumpy() * weight).sum() for x, weight in zip(results, weights, strict=True))

    slopes = np.zeros(inputs[at].shape)
    for index in np.ndindex(slopes.shape):
        slopes[index] = (total(index, _STEP) - total(index, -_STEP)) / (2 * _STEP)
    return slopes


def _as_list(results):
    return [*results] if isinstance(results, list | tuple) else [results]
