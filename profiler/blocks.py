"""The memory profile: each block under its latest owner, and how much was held when."""

from __future__ import annotations

import csv
import dataclasses
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

from weftline.engine import Device, hooks

_HEADER = ("Attribute Name", "Requested Size", "Device", "Actual Size", "Reuse?")
_NO_SCOPE = "<unk>:"
_FORMULA_STARTS = tuple("=+-@\t\r")


@dataclasses.dataclass(eq=False, slots=True)
class Block:
    """Sizes are in bytes, and times in nanoseconds."""

    name: str  # Its scope and then its owner.
    device: Device
    requested: int
    actual: int = 0
    is_reused: bool = False
    taken_at: int | None = None  # A result whose operator never ran takes no memory.
    freed_at: int | None = None


class Peak(NamedTuple):
    nbytes: int
    holders: dict[str, int]  # The bytes of each name, largest first.


class Ledger:
    def __init__(self) -> None:
        self.live: dict[int, Block] = {}
        self.blocks: list[Block] = []  # In the order in which they were taken.

    def take(self, entry: Any) -> None:
        block = self.live.get(entry.block)
        if type(entry) is hooks.journal.Claimed:
            scope = getattr(entry.owner, "scope", None)
            name = ((entry.scope if scope is None else scope) or _NO_SCOPE) + entry.owner
            self.live.setdefault(entry.block, Block(name, entry.device, entry.nbytes)).name = name
        elif block is not None and type(entry) is hooks.journal.Freed:
            self.live.pop(entry.block).freed_at = entry.time
        elif block is not None and block.taken_at is None:
            block.taken_at = entry.time
            block.actual, block.is_reused = entry.nbytes, entry.is_reused
            self.blocks.append(block)

    def curves(self) -> dict[Device, list[tuple[int, int]]]:
        """For each device, the time of each change and the bytes that were then held."""
        changes = [(x.taken_at, x.actual, x.device) for x in self.blocks]
        changes += [(x.freed_at, -x.actual, x.device) for x in self.blocks if x.freed_at]
        curves: dict[Device, list[Any]] = {}
        for moment, change, device in sorted(changes, key=lambda each: (each[0], -each[1])):
            curve = curves.setdefault(device, [])
            curve.append((moment, change + (curve[-1][1] if curve else 0)))
        return curves

    def peaks(self) -> dict[Device, Peak]:
        return {device: self._peak(device, curve) for device, curve in self.curves().items()}

    def _peak(self, device: Device, curve: Sequence[tuple[int, int]]) -> Peak:
        moment, nbytes = max(curve, key=lambda point: point[1])
        holders: dict[str, int] = {}
        for each in self.blocks:
            is_held = (each.taken_at or 0) <= moment <= (each.freed_at or moment)
            if each.device is device and is_held:
                holders[each.name] = holders.get(each.name, 0) + each.actual
        return Peak(nbytes, dict(sorted(holders.items(), key=lambda item: -item[1])))


def as_csv(blocks: Sequence[Block]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerow(_HEADER)
    for name, device, requested, actual, is_reused in sorted(
        ((_as_text(x.name), x.device.index, x.requested, x.actual, x.is_reused) for x in blocks),
        key=lambda row: row[0],
    ):
        writer.writerow((name, requested, device, actual, int(is_reused)))
    return text.getvalue()


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{name}" if name.lstrip(" \n").startswith(_FORMULA_STARTS) else name
