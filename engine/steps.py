"""A push as Python sees it once the core has read its arguments."""

import ctypes
from collections.abc import Iterable
from typing import Any

from weftline.engine.core.drafts import Draft, Mention
from weftline.engine.core.state import IMPLIED, READS, WRITES
from weftline.engine.device import Device, cpu
from weftline.engine.naming import Place, name_of, place_in
from weftline.engine.variables import Var, parts_of
from weftline.engine.workers import LANES
from weftline.jit import memory
from weftline.jit.lowlevel import sizeof
from weftline.jit.types import WORD


class Step:
    """A copy of a draft. `model` is its operator's bytes, whose objects this keeps alive."""

    def __init__(self, address: int) -> None:
        draft = memory.view(Draft, address)
        operator, origin = draft.operator, draft.operator.origin
        self.model = bytes(operator)
        self.kind: int = operator.kind
        self.nbytes: int = operator.nbytes
        self.lane = LANES[operator.lane]
        self.given_device: Device | None = memory.object_at(origin.device)
        self.callee, self._name = memory.object_at(origin.callee), memory.object_at(origin.name)
        self._code, self._offset = memory.object_at(origin.code), origin.offset
        self.arguments: tuple[Any, ...] = memory.object_at(operator.arguments) or ()
        self.converted = memory.object_at(operator.converted)
        self.read_holders: tuple[object, ...] = tuple(memory.object_at(draft.reads) or ())
        self.frame = ctypes.string_at(draft.frame, draft.frame_words * WORD)
        places = range(
            draft.mentions, draft.mentions + draft.count * sizeof(Mention), sizeof(Mention)
        )
        mentions = (memory.view(Mention, place) for place in places)
        self.modes = _merged((memory.carrier_at(x.variable), x.mode) for x in mentions)

    @property
    def name(self) -> str:
        return name_of(self.callee, self._name)

    @property
    def title(self) -> str:
        """Its name, as the very object that was given."""
        return self.name if self._name is None else self._name

    @property
    def device(self) -> Device:
        return self.given_device or cpu(0)

    @property
    def pushed_at(self) -> Place | None:
        return place_in(self._code, self._offset)

    @property
    def reads(self) -> tuple[Var, ...]:
        return tuple(var for var, mode in self.modes.items() if mode & READS)

    @property
    def writes(self) -> tuple[Var, ...]:
        return tuple(var for var, mode in self.modes.items() if mode & WRITES)

    def current_modes(self) -> dict[Var, int]:
        """With the parts of any variable that has been split since."""
        return _merged((x, mode) for var, mode in self.modes.items() for x in parts_of(var))


def _merged(mentions: Iterable[tuple[Var, int]]) -> dict[Var, int]:
    """As `core.admission.merge_repeats` does."""
    modes: dict[Var, int] = {}
    for var, mode in mentions:
        if var not in modes or not mode & IMPLIED:
            modes[var] = modes.get(var, 0) | mode
    return {var: mode & ~IMPLIED for var, mode in modes.items()}
