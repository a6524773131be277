"""The variables of a buffer that may have been partitioned, and how a partition changes them.

A byte belongs to the newest tile that holds it, or else to the rest. A view's variables include
the owner of each of its bytes, so two views that overlap always share one.
"""

import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from weftline.engine.tiling_geometry import Array, Grid, Region
from weftline.engine.variables import Var

# A cache is emptied when it reaches this size in words: 1 MiB, and about twice what the tiles take.
_CACHE_WORDS, _CACHE_WORDS_PER_TILE = 2**17, 64
_WORDS_PER_ENTRY = 24  # Its key, its slot and its tuple's header.


class Tiling(NamedTuple):
    grid: Grid
    tiles: tuple[Var, ...]  # By number.
    record: bytes  # The grid as `core/views.py` reads it, or empty if a newer tiling overlaps it.

    @classmethod
    def of(cls, grid: Grid, shape: Sequence[int], tile_shape: Sequence[int]) -> Self:
        slices = [
            [f"{start}:{min(start + tile, extent)}" for start in range(0, extent, tile)]
            for extent, tile in zip(shape, tile_shape, strict=True)
        ]
        names = (", ".join(each) or "..." for each in itertools.product(*slices))
        whole = f"array of shape {shape}"
        tiles = tuple(Var(f"tile [{name}] of {whole}") for name in names)
        start, end, width, _ = grid.region
        header = start, end, width, grid.origin, len(grid.axes)
        return cls(grid, tiles, _pack(*header, *itertools.chain(*grid.axes)))


class Layout:
    """It never changes: a partition makes another."""

    __slots__ = ("is_superseded", "rest", "tilings")

    def __init__(self, rest: Var, tilings: tuple[Tiling, ...] = ()) -> None:
        self.rest, self.tilings = rest, tilings  # Newest first.
        self.is_superseded = False  # Some of its variables may have been split.

    def __iter__(self) -> Iterator[Var]:
        yield self.rest
        for tiling in self.tilings:
            yield from tiling.tiles

    def vars_under(self, region: Region) -> list[Var]:
        found = []
        for grid, tiles, _ in self.tilings:
            if numbers := grid.tiles_under(region):
                found += [tiles[number] for number in numbers]
                if grid.contains(region):
                    return found
        return [*found, self.rest]

    def has(self, grid: Grid) -> bool:
        """Whether views of the grid's array already stand for just such tiles."""
        return any(each.record and each.grid.cuts_like(grid) for each in self.tilings)

    def beneath(self, new: Tiling) -> tuple["Layout", list[Var], list[Var]]:
        """The layout with a tiling laid on top, the variables that it retires, and its new ones.

        A variable that has been split stands for all of its parts. So one that may still own some
        bytes is retired too, and a fresh one takes its place.
        """
        old, parts = dict.fromkeys(self.vars_under(new.grid.region)), [*new.tiles]

        def renew(var: Var, name: str | None) -> Var:
            if var not in old:
                return var
            parts.append(Var(name))
            return parts[-1]

        kept = [new]
        for tiling in self.tilings:
            if new.grid.contains(tiling.grid.region):
                old.update(dict.fromkeys(tiling.tiles))
            elif tiling.grid.tiles_under(new.grid.region):
                kept.append(Tiling(tiling.grid, tuple(renew(x, x.name) for x in tiling.tiles), b""))
            else:
                kept.append(tiling)
        name = self.rest.name if self.tilings else f"the rest of {self.rest.name}"
        return Layout(renew(self.rest, name), tuple(kept)), [*old], parts


def renewed(layouts: Sequence[Layout]) -> Layout:
    """One layout with the tilings of all, and none of their variables."""
    tilings: dict[Grid, Tiling] = {}
    for layout in layouts:
        for grid, tiles, record in layout.tilings:
            if grid not in tilings:
                fresh = tuple(Var(tile.name) for tile in tiles)
                tilings[grid] = Tiling(grid, fresh, record if layout is layouts[0] else b"")
    return Layout(Var(layouts[0].rest.name), tuple(tilings.values()))


class Atlas(NamedTuple):
    """Finds the variables of a partitioned root's views. `core/views.py` reads the first three."""

    records: bytes  # Of the tilings that nothing overlaps, whose slices need only arithmetic.
    tiles: tuple[tuple[Var, ...], ...]  # Of the same.
    cache: dict[bytes, tuple[Var, ...]]  # For other views.
    layouts: Sequence[Layout]
    capacity: int
    used: list[int]  # One number. Threads may lose an update to it, which only delays the emptying.

    @classmethod
    def of(cls, layouts: Sequence[Layout]) -> Self:
        tilings = [tiling for layout in layouts for tiling in layout.tilings]
        bare = [tiling for tiling in tilings if tiling.record and len(layouts) == 1]
        records, tiles = b"".join(x.record for x in bare), tuple(x.tiles for x in bare)
        capacity = _CACHE_WORDS + _CACHE_WORDS_PER_TILE * sum(len(x.tiles) for x in tilings)
        return cls(records, tiles, {}, layouts, capacity, [0])

    def vars_of(self, view: Array) -> tuple[Var, ...]:
        if view.nbytes == 0:
            return ()
        region = Region.of(view)
        key = _pack(region.start, region.width, *itertools.chain(*region.steps))
        found = self.cache.get(key)
        if found is None:
            each = (layout.vars_under(region) for layout in self.layouts)
            found = tuple(dict.fromkeys(itertools.chain(*each)))
            if self.used[0] >= self.capacity:
                self.cache.clear()
                self.used[0] = 0
            self.used[0] += _WORDS_PER_ENTRY + len(found)
            self.cache[key] = found
        return found


def _pack(*words: int) -> bytes:
    return struct.pack(f"{len(words)}q", *words)
