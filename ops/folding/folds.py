"""`Fold`: one reduction's arithmetic, for one choice of types."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from weftline import jit
from weftline.jit.lowlevel import Struct, f64, i64, select
from weftline.ops.layouts import DType

VECTOR_BYTES = 64  # One register of AVX-512. Other processors take it in several.

# Each of these takes scalars or vectors.


@jit.function
def add(a: Any, b: Any) -> Any:
    return a + b


@jit.function
def multiply(a: Any, b: Any) -> Any:
    return a * b


@jit.function
def greater(a: Any, b: Any) -> Any:
    """`a + a` keeps LLVM from merging two selects into one branch, which would be unpredictable."""
    return select(a != a, a + a, select(a > b, a, b))


@jit.function
def lesser(a: Any, b: Any) -> Any:
    return select(a != a, a + a, select(a < b, a, b))


@jit.function
def _greater_or_second(a: Any, b: Any) -> Any:
    return select(a > b, a, b)


@jit.function
def _lesser_or_second(a: Any, b: Any) -> Any:
    return select(a < b, a, b)


_CARELESS: dict[object, Any] = {greater: _greater_or_second, lesser: _lesser_or_second}
_FOR_TRUTHS = {add: greater, multiply: lesser}


class Fold(NamedTuple):
    combine: Callable[[Any, Any], Any]
    stored: DType
    computed: DType  # Each element is cast to this, and so is the result.
    divides: bool = False  # The result is divided by `Extents.divisor`.

    @staticmethod
    def of(combine: Any, stored: DType, computed: DType, divides: bool = False) -> "Fold":
        combine = _FOR_TRUTHS.get(combine, combine) if computed.kind == "b" else combine
        return Fold(combine, stored.newbyteorder("="), computed, divides)

    @property
    def accumulated(self) -> DType:
        """Bools are held as bytes, which vectors handle better than bits."""
        return np.dtype(np.uint8) if self.computed.kind == "b" else self.computed

    @property
    def careless(self) -> Callable[[Any, Any], Any]:
        """For the extremes of floats, one instruction that loses a NaN on its left."""
        quick = _CARELESS.get(self.combine) if self.computed.kind == "f" else None
        return quick or self.combine

    @property
    def identity(self) -> Any:
        limits: tuple[float, float] = (0, 1) if self.computed.kind == "b" else (-math.inf, math.inf)
        if self.computed.kind in "iu":
            limits = np.iinfo(self.computed).min, np.iinfo(self.computed).max
        identities: dict[object, float] = {
            add: 0,
            multiply: 1,
            greater: limits[0],
            lesser: limits[1],
        }
        return self.accumulated.type(identities[self.combine])

    @property
    def opening(self) -> "Fold":
        """What makes partial results."""
        return self._replace(divides=False)

    @property
    def closing(self) -> "Fold":
        """What reduces them."""
        return self._replace(stored=self.computed)


class Extents(Struct):
    """The settings of every kernel here. Strides are in bytes, and results are dense."""

    outer: i64
    length: i64
    inner: i64
    outer_stride: i64
    stride: i64  # Along `length`.
    divisor: f64

    group: i64  # A piece of work is so many of `outer`,
    chunk: i64  # so many of `length`, which give one result,
    width: i64  # and so many of `inner`.
    chunks: i64
    tiles: i64  # Along `inner`.
    pieces: i64
    abreast: i64  # Narrow rows that are taken as one wide row. A power of two.
