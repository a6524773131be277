"""`Layout`: all that is known about an array at the call, which is everything but its values."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from weftline import engine
from weftline.engine import Device
from weftline.jit.lowlevel import Pointer

DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

BOOL, INT64, FLOAT32, FLOAT64 = map(np.dtype, (np.bool_, np.int64, np.float32, np.float64))
_MOST_BYTES, _MOST_AXES = 2**48, 64


class Layout:
    """Strides are in bytes. Layouts are immutable, and caches compare them by identity.

    A Python number has one too, with no device, and with its type as `weak`.
    """

    __slots__ = ("device", "dtype", "is_writable", "ndim", "shape", "size", "strides", "weak")

    def __init__(
        self,
        shape: Shape,
        strides: Shape,
        dtype: DType,
        device: Device | None,
        is_writable: bool = True,
        weak: type | None = None,
    ) -> None:
        self.shape, self.strides, self.dtype, self.device = shape, strides, dtype, device
        self.is_writable, self.weak = is_writable, weak
        self.ndim, self.size = len(shape), math.prod(shape)

    def __str__(self) -> str:
        return self.weak.__name__ if self.weak else f"{self.dtype.name} {self.shape}"

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_on_gpu(self) -> bool:
        return self.device is not None and self.device.kind == "gpu"

    @property
    def native_dtype(self) -> DType:
        return self.dtype.newbyteorder("=")

    @property
    def span(self) -> tuple[int, int]:
        """Where its bytes begin and end, from the element whose indices are all zero."""
        if self.size == 0:
            return 0, 0
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low = sum(reach for reach in reaches if reach < 0)
        return low, sum(reaches) - low + self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        """In C order and native byte order."""
        wanted = strides_for(self.shape, self.dtype.itemsize)
        pairs = zip(self.shape, self.strides, wanted, strict=True)
        fits = self.size == 0 or all(n == 1 or stride == other for n, stride, other in pairs)
        return fits and self.dtype.isnative

    @property
    def is_dense(self) -> bool:
        """Whether its elements fill its span, in any order."""
        low, high = self.span
        return high - low == self.nbytes

    @property
    def arrangement(self) -> tuple[object, ...]:
        """Equal for layouts whose elements are alike, and lie alike."""
        return self.shape, self.broadcast_strides(self.shape), self.dtype, self.device

    def viewed(self, shape: Sequence[int], strides: Sequence[int]) -> Layout:
        return strided(shape, strides, self.dtype, self.device, self.is_writable)

    def transposed(self, axes: Sequence[int]) -> Layout:
        return self.viewed([self.shape[at] for at in axes], [self.strides[at] for at in axes])

    def broadcast_strides(self, shape: Shape) -> Shape:
        """Its strides within a shape that it broadcasts to."""
        own = (0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True))
        return (*[0] * (len(shape) - self.ndim), *own)


NUMBERS: dict[type, Layout] = {
    kind: Layout((), (), dtype, None, False, kind)
    for kind, dtype in ((bool, BOOL), (int, INT64), (float, FLOAT64))
}

# One that is evicted is only made again, and then misses the operators' caches once.
_interned = functools.lru_cache(maxsize=4096)(Layout)


def strided(
    shape: Sequence[int],
    strides: Sequence[int],
    dtype: DType,
    device: Device | None,
    is_writable: bool = True,
) -> Layout:
    if len(shape) > _MOST_AXES:
        raise ValueError(f"an array has at most {_MOST_AXES} axes, not {len(shape)}")
    if math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:
        raise ValueError(f"an array of shape {tuple(shape)} is too big")
    return _interned(tuple(shape), tuple(strides), dtype, device, is_writable)


def dense(
    shape: Sequence[int], dtype: DType, device: Device | None, order: Sequence[int] | None = None
) -> Layout:
    """The layout of a new array. `order` lists its axes from the outermost; C's is the default."""
    if math.prod(filter(None, shape)) * dtype.itemsize > _MOST_BYTES:
        raise ValueError(f"an array of shape {tuple(shape)} is too big")
    strides = strides_for(shape, dtype.itemsize, order)
    return strided(shape, strides, dtype.newbyteorder("="), device or engine.cpu(0))


def strides_for(shape: Sequence[int], itemsize: int, order: Sequence[int] | None = None) -> Shape:
    strides = [0] * len(shape)
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], itemsize = itemsize, itemsize * max(shape[axis], 1)
    return tuple(strides)


def common_device(layouts: Iterable[Layout]) -> Device:
    devices = [*dict.fromkeys(layout.device for layout in layouts if layout.device is not None)]
    if len(devices) > 1:
        raise ValueError(f"the arrays are on {devices[0]} and {devices[1]}; move one with .to()")
    return devices[0] if devices else engine.cpu(0)


def pointer_type(dtype: DType) -> Any:
    """What a kernel casts an address to, to reach such elements in native byte order."""
    return Pointer.__class_getitem__(dtype.type)  # type: ignore[attr-defined]


def as_dtype(spelling: Any, default: DType | None = None) -> DType:
    """Of what a caller gave as `dtype=`."""
    dtype = default if spelling is None and default is not None else np.dtype(spelling)
    if dtype.kind in "biu" or (dtype.kind == "f" and dtype.itemsize in (4, 8)):
        return np.dtype(f"{dtype.byteorder}{dtype.kind}{dtype.itemsize}")
    raise TypeError(
        f"dtype {dtype} is not supported; use bool, an 8- to 64-bit integer, float32 or float64"
    )


def as_integers(given: Any) -> Shape:
    """Of one integer, or a sequence of them."""
    many = isinstance(given, Iterable) and getattr(given, "ndim", 1) != 0
    return tuple(map(operator.index, given if many else [given]))


def as_shape(given: Any) -> Shape:
    shape = as_integers(given)
    if any(length < 0 for length in shape):
        raise ValueError(f"a shape has no negative lengths, got {shape}")
    return shape


def axes_of(a: Layout, axis: Any) -> Shape:
    """Of what a caller gave as `axis=` for a reduction."""
    if axis is None or (a.ndim == 0 and not isinstance(axis, tuple) and axis in (0, -1)):
        return tuple(range(a.ndim))
    return np.lib.array_utils.normalize_axis_tuple(as_integers(axis), a.ndim)


def as_device(given: object) -> Device:
    """Of what a caller gave as `device=`."""
    if given is None:
        return engine.cpu(0)
    if not isinstance(given, Device):
        raise TypeError(f"device must be a device such as engine.cpu(0), got {given!r}")
    if given.kind == "gpu":
        engine.hooks.card_of(given)  # It raises, and says what is missing.
    return given
