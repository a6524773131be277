"""Parallel loops as a user would write them. Weftline and Numba both compile this same source.

Constants are float32 because Numba, unlike Weftline, would widen the arithmetic for a Python float.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from weftline.jit import function, prange
from weftline.tools.bench.harness import WrongResult
from weftline.tools.bench.kernels import Array

QUARTER, HALF, ONE = np.float32(0.25), np.float32(0.5), np.float32(1)
RATE, VOLATILITY = np.float32(0.02), np.float32(0.3)

# Abramowitz and Stegun's polynomial for the normal distribution, formula 26.2.17.
P, DENSITY = np.float32(0.2316419), np.float32(1 / math.sqrt(2 * math.pi))
B1, B2, B3, B4, B5 = map(
    np.float32, (0.319381530, -0.356563782, 1.781477937, -1.821255978, 1.330274429)
)


def saxpy(a: float, x: Array, y: Array) -> None:
    for i in prange(x.shape[0]):
        y[i] += a * x[i]


def stencil(grid: Array, out: Array) -> None:
    for i in prange(1, grid.shape[0] - 1):
        for j in range(1, grid.shape[1] - 1):
            out[i, j] = QUARTER * (
                grid[i - 1, j] + grid[i + 1, j] + grid[i, j - 1] + grid[i, j + 1]
            )


@function
def normal_cdf(d: Any) -> Any:
    k = ONE / (ONE + P * abs(d))
    tail = DENSITY * math.exp(-HALF * d * d) * k * (B1 + k * (B2 + k * (B3 + k * (B4 + k * B5))))
    return ONE - tail if d > 0 else tail


def black_scholes(price: Array, strike: Array, years: Array, call: Array) -> None:
    for i in prange(price.shape[0]):
        spread = VOLATILITY * math.sqrt(years[i])
        drift = (RATE + HALF * VOLATILITY * VOLATILITY) * years[i]
        d = (math.log(price[i] / strike[i]) + drift) / spread
        discounted = strike[i] * math.exp(-RATE * years[i])
        call[i] = price[i] * normal_cdf(d) - discounted * normal_cdf(d - spread)


def cheap(x: Array, out: Array) -> None:
    for i in prange(x.shape[0]):
        out[i] = x[i] + ONE


def costly(x: Array, out: Array) -> None:
    for i in prange(x.shape[0]):
        out[i] = math.tanh(math.log(ONE + math.exp(x[i]))) * math.exp(-x[i])


class Problem(NamedTuple):
    """A loop with its arguments, of which the last is the output. That starts as zeros."""

    loop: Callable[..., None]
    args: tuple[Any, ...]
    expected: Array  # After one launch.
    tolerance: float = 1e-5
    accumulates: bool = False

    def check_and_reset(self, launches: int) -> None:
        out = self.args[-1]
        if self.accumulates:
            out /= launches
        out -= self.expected
        error = np.abs(out, out=out).max()
        out.fill(0)
        if not error <= self.tolerance:
            raise WrongResult(f"an element is off by {error:g}, more than {self.tolerance:g}")


def _uniform(low: float, high: float, *shape: int) -> Array:
    generator = np.random.default_rng([*shape, int(high)])
    return low + (high - low) * generator.random(shape, np.float32)


def saxpy_problem(size: int) -> Problem:
    x = np.floor(_uniform(1, 9, size))  # Whole numbers, so that sums are exact.
    return Problem(saxpy, (np.float32(2), x, np.zeros_like(x)), 2 * x, 0, accumulates=True)


def stencil_problem(size: int) -> Problem:
    grid = _uniform(1, 2, math.isqrt(size), math.isqrt(size))
    inner = (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]) / 4
    return Problem(stencil, (grid, np.zeros_like(grid)), np.pad(inner, 1))


def black_scholes_problem(size: int) -> Problem:
    price, strike, years = _uniform(10, 50, size), _uniform(10, 60, size), _uniform(0.25, 5, size)
    erfc = np.vectorize(math.erfc, otypes=[float])
    spread = VOLATILITY * np.sqrt(years)
    d = (np.log(price / strike) + RATE * years) / spread + spread / 2
    gain, cost = (erfc(-each / math.sqrt(2)) / 2 for each in (d, d - spread))
    expected = (price * gain - strike * np.exp(-RATE * years) * cost).astype(np.float32)
    return Problem(black_scholes, (price, strike, years, np.zeros_like(price)), expected, 1e-3)


def cheap_problem(size: int) -> Problem:
    x = _uniform(0, 1, size)
    return Problem(cheap, (x, np.zeros_like(x)), x + 1)


def costly_problem(size: int) -> Problem:
    x = _uniform(0, 1, size)
    return Problem(costly, (x, np.zeros_like(x)), np.tanh(np.log1p(np.exp(x))) * np.exp(-x))


USER_LOOPS = {
    "saxpy": saxpy_problem,
    "2-D stencil": stencil_problem,
    "Black-Scholes": black_scholes_problem,
}
