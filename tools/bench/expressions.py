"""Array expressions, each spelled for `ops`, NumPy and PyTorch, and the timing of one."""

import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from weftline import ops
from weftline.tools.bench.harness import Round, WrongResult

Shape = tuple[int, ...]
_SHORT_AXIS = 10


class Library(NamedTuple):
    module: Any
    convert: Callable[[Any], Any]  # A NumPy array into memory of its own.
    finish: Callable[[Any], object]  # Returns once this result, and all before it, are there.


NUMPY = Library(np, np.copy, id)
OURS = Library(ops, ops.array, lambda _: ops.waitall())
OURS_WAITED = OURS._replace(finish=ops.NDArray.wait_to_read)


class Expression(NamedTuple):
    label: str
    shapes: Sequence[Shape]
    spell: Callable[[Any], Callable[..., Any]]  # From a module to the function of the operands.

    def rounds(self, library: Library, seconds: float, *, waits: bool = False) -> Round:
        """With `waits` each call is finished before the next. Every result is a new array.

        A round makes as many calls as fit in about so many seconds, however slow the library is.
        """
        function, finish = self.spell(library.module), library.finish
        given, expected = _problem(self)
        operands = [*map(library.convert, given)]

        def time_calls(calls: int) -> float:
            finish(function(*operands))  # Wakes the threads, and brings the data to their caches.
            started = time.perf_counter()
            for _ in range(calls - 1):
                if waits:
                    finish(function(*operands))
                else:
                    function(*operands)
            finish(result := function(*operands))
            took = time.perf_counter() - started
            _check(np.from_dlpack(result) if hasattr(result, "__dlpack__") else result, expected)
            return took / calls

        calls = 2

        def take_round() -> float:
            """A slow start, such as the first touch of new memory, must not fix the count."""
            nonlocal calls
            while True:
                made, each = calls, time_calls(calls)
                calls = max(round(seconds / each), 2)
                if calls <= 2 * made:
                    return each

        return take_round


@functools.lru_cache(maxsize=1)
def _problem(expression: Expression) -> tuple[list[Any], Any]:
    generator = np.random.default_rng(0)
    given = [0.5 + generator.random(shape, np.float32) for shape in expression.shapes]
    return given, expression.spell(np)(*given)


def _check(got: Any, expected: Any) -> None:
    """Of a large result, a sample: comparing it all would take longer than the round."""
    if np.shape(got) != np.shape(expected):
        raise WrongResult(f"the shape is {np.shape(got)}, not {np.shape(expected)}")
    size = np.size(got)
    sample = np.append(np.arange(0, size, size // 4096 | 1), size - 1)
    found, wanted = (np.asarray(each).flat[sample] for each in (got, expected))
    tolerance = 1e-3 if wanted.dtype.kind == "f" else 0
    if not np.allclose(found, wanted, rtol=tolerance, atol=tolerance / 1e6):
        raise WrongResult("an element is not NumPy's")


def named(name: str) -> Callable[[Any], Any]:
    return lambda module: getattr(module, name)


def along(name: str, axis: int | None) -> Callable[[Any], Any]:
    """As a method, which is NumPy's quickest spelling. PyTorch's `max` would add the indices."""

    def spell(module: Any) -> Any:
        is_amax = name == "max" and module.__name__ == "torch"
        method = getattr(_array_type(module), "amax" if is_amax else name)
        return method if axis is None else lambda x: method(x, axis)

    return spell


def _array_type(module: Any) -> Any:
    names = ("NDArray", "Tensor", "ndarray")
    return next(getattr(module, name) for name in names if hasattr(module, name))


def _softmax(module: Any) -> Any:
    def in_numpy(x: Any) -> Any:
        powers = np.exp(x - x.max(1, keepdims=True))
        powers /= powers.sum(1, keepdims=True)
        return powers

    return in_numpy if module is np else lambda x: module.softmax(x, 1)


def library(size: int) -> Iterator[Expression]:
    """Each kind of layout that has a loop of its own, with about this many elements."""
    side, edge, long = round(math.sqrt(size)), round(math.cbrt(size)), size // _SHORT_AXIS
    square, add = (side, side), named("add")
    yield Expression("add a row", (square, (side,)), add)
    yield Expression("add a column", (square, (side, 1)), add)
    yield Expression("add on middle axis", ((edge, edge, edge), (edge, 1, edge)), add)
    yield Expression("add transposed", (square, square), lambda m: lambda x, y: m.add(x, y.T))
    for name in ("exp", "log", "tanh"):
        yield Expression(name, (square,), named(name))
    forms = {"square": square, "tall": (long, _SHORT_AXIS), "wide": (_SHORT_AXIS, long)}
    for name in ("sum", "max", "argmax"):
        for form, shape in forms.items():
            for axis in (0, 1):
                yield Expression(f"{name} {form} {axis}", (shape,), along(name, axis))
    yield Expression("softmax", (square,), _softmax)
