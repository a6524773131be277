"""Which tiles of a strided array another strided array overlaps, worked out from addresses alone.

An address is read as a number whose digits are indices along the tiled array's axes, longest stride
first. An axis of a view whose stride is a multiple of one digit's moves that digit alone. Other
axes move the lower digits and may carry into it, so each carry is followed in turn.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]
Steps: TypeAlias = Sequence[tuple[int, int]]
"""A count and a positive stride for each axis."""

# How many separate pieces of a view are followed, at some microseconds each. Past that, it gets
# every tile in the range of its rows. A slice of the tiled array is a single piece.
_MOST_PIECES = 64


class Region(NamedTuple):
    """The bytes of an array that is not empty, whatever the order in which it visits them."""

    start: int
    end: int
    width: int  # Of an item.
    steps: Steps

    @classmethod
    def of(cls, array: Array) -> Self:
        start, steps = array.__array_interface__["data"][0], []
        for count, stride in zip(array.shape, array.strides, strict=True):
            if count > 1 and stride != 0:
                start += min(0, (count - 1) * stride)
                steps.append((count, abs(stride)))
        return cls(start, start + _reach(steps) + array.itemsize, array.itemsize, tuple(steps))


class Axis(NamedTuple):
    """Its indices and tiles count upwards in memory. `core/views.py` has its twin."""

    extent: int
    stride: int
    tile: int
    padding: int  # What the first tile lacks: in a reversed axis, the ragged tile comes first.
    weight: int  # How far a tile's number is from the next one's.

    def tiles_at(self, first: int, steps: Steps, budget: int) -> Iterable[int]:
        """At `first` and the indices that the steps lead to. Exact for one step or none."""
        if len(steps) > 1:
            *shorter, (count, stride) = sorted(steps, key=lambda step: step[1])
            skipped = max(0, -((first + _reach(shorter)) // stride))
            starts = range(
                first + skipped * stride, min(first + count * stride, self.extent), stride
            )
            if len(starts) <= budget:
                return {
                    x for at in starts for x in self.tiles_at(at, shorter, budget // len(starts))
                }
        step = math.gcd(*(stride for _, stride in steps)) or 1
        last = min(first + _reach(steps), self.extent - 1)
        indices = range(max(first, first % step) + self.padding, last + self.padding + 1, step)
        if indices and step <= self.tile:
            return range(indices[0] // self.tile, indices[-1] // self.tile + 1)
        return [index // self.tile for index in indices]


class Grid(NamedTuple):
    """An array cut into tiles, which are numbered in the C order of that array's own axes."""

    region: Region
    axes: tuple[Axis, ...]  # Longest stride first, and none of extent 1.
    origin: int  # The number of the tile at the lowest address.
    lengths: tuple[
        int, ...
    ]  # In bytes, of a block of the axes from each one down; then of an item.
    dense_from: int  # The first axis whose blocks have no gaps.

    @classmethod
    def of(cls, array: Array, tile_shape: Sequence[int]) -> Self:
        axes, origin, weight = [], 0, 1
        for extent, stride, tile in [*zip(array.shape, array.strides, tile_shape, strict=True)][
            ::-1
        ]:
            tile = min(tile, extent)
            count = -(-extent // tile)
            if extent > 1 and stride >= 0:
                axes.append(Axis(extent, stride, tile, 0, weight))
            elif extent > 1:
                axes.append(Axis(extent, -stride, tile, -extent % tile, -weight))
                origin += (count - 1) * weight
            weight *= count
        axes.sort(key=lambda axis: -axis.stride)
        lengths, dense_from = [array.itemsize], len(axes)
        for level, axis in reversed([*enumerate(axes)]):
            if dense_from == level + 1 and axis.stride == lengths[0]:
                dense_from = level
            lengths.insert(0, lengths[0] + (axis.extent - 1) * axis.stride)
        return cls(Region.of(array), tuple(axes), origin, tuple(lengths), dense_from)

    @property
    def is_nested(self) -> bool:
        """Whether each axis steps over all of the lower ones, as the methods below assume."""
        return all(axis.stride >= self.lengths[at + 1] for at, axis in enumerate(self.axes))

    def cuts_like(self, other: "Grid") -> bool:
        """Whether it has the same tiles, however they are numbered."""
        return self._cuts() == other._cuts()

    def contains(self, region: Region) -> bool:
        """True only if every byte of the region is in a tile. Exact for slices of the array."""
        if region.start < self.region.start or region.end > self.region.end:
            return False
        offset, steps = region.start - self.region.start, region.steps
        for axis in self.axes[: self.dense_from]:
            along, steps = _separate(steps, axis.stride)
            index, offset = divmod(offset, axis.stride)
            if index + _reach(along) >= axis.extent:
                return False
        return offset + _reach(steps) + region.width <= self.lengths[self.dense_from]

    def tiles_under(self, region: Region) -> list[int]:
        """In order, the number of every tile that the region overlaps, and perhaps of others."""
        if region.end <= self.region.start or region.start >= self.region.end:
            return []
        offset = region.start - self.region.start
        found = self._search(0, offset, region.steps, region.width, _MOST_PIECES)
        return sorted(self.origin + number for number in found)

    def _search(self, level: int, offset: int, steps: Steps, width: int, budget: int) -> set[int]:
        """Within one block of the axes from `level` down, which starts at offset 0."""
        if offset >= self.lengths[level] or offset + _reach(steps) + width <= 0:
            return set()
        if level == len(self.axes):
            if not steps:
                return {0}
            item = Axis(self.region.width, stride=1, tile=self.region.width, padding=0, weight=0)
            return set(item.tiles_at(offset, [*steps, (width, 1)], budget))
        axis = self.axes[level]
        along, within = _separate(steps, axis.stride)
        index, offset = divmod(offset, axis.stride)
        most = (offset + _reach(within) + width - 1) // axis.stride
        carries = range(max(0, -index - _reach(along)), min(most + 1, axis.extent - index))
        if len(carries) > budget:
            rows = axis.tiles_at(index, [*along, (most + 1, 1)], 0)
            return {row * axis.weight + low for low in self._every(level + 1) for row in rows}
        found: set[int] = set()
        for carry in carries:
            shifted, share = offset - carry * axis.stride, budget // len(carries)
            if lower := self._search(level + 1, shifted, within, width, share):
                rows = axis.tiles_at(index + carry, along, share)
                found.update([row * axis.weight + low for row in rows for low in lower])
        return found

    def _every(self, level: int) -> Iterator[int]:
        axes = self.axes[level:]
        numbers = (range(0, -(-x.extent // x.tile) * x.weight, x.weight) for x in axes)
        return map(sum, itertools.product(*numbers))

    def _cuts(self) -> object:
        axes = [(x.extent, x.stride, x.tile, x.padding) for x in self.axes]
        return self.region.start, self.region.width, axes


def _reach(steps: Steps) -> int:
    return sum([(count - 1) * stride for count, stride in steps]) if steps else 0


def _separate(steps: Steps, unit: int) -> tuple[Steps, Steps]:
    """Those whose stride is a multiple of `unit`, counted in units, and the others."""
    return (
        [(count, stride // unit) for count, stride in steps if stride % unit == 0],
        [(count, stride) for count, stride in steps if stride % unit != 0],
    )
