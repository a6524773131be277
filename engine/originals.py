"""Laying a graph's operators out in bundles, for replays to copy. See `core/bundles.py`."""

import ctypes
from collections.abc import Iterator
from typing import Any

from weftline.engine.core.bundles import MOST_BYTES, Bundle
from weftline.engine.core.operators import size_for
from weftline.engine.core.state import CALLABLE, FINISHED, SIZE_STEP, Operator, Request
from weftline.engine.steps import Step
from weftline.engine.variables import Var, state_of
from weftline.jit import memory
from weftline.jit.lowlevel import sizeof

_BUNDLE, _OPERATOR, _REQUEST = sizeof(Bundle), sizeof(Operator), sizeof(Request)
_LOOK_AHEAD = 4  # An operator's worker prefetches the one so far on. 3 and 8 replay as fast.


class Originals:
    """Made from each step's number of requests, by position, in the order that they are to lie."""

    def __init__(self, request_counts: dict[int, int]) -> None:
        self.bundles: list[int] = []  # Addresses, as are the next.
        self.lines: dict[Var, tuple[int, int]] = {}  # Each variable's first and last request.
        self._places: dict[int, tuple[Any, int]] = {}
        self._held: list[object] = []
        for sizes in _packed({at: size_for(count, 0) for at, count in request_counts.items()}):
            self._add_bundle(sizes)
        later = [bundle.original + offset for bundle, offset in self._places.values()][_LOOK_AHEAD:]
        self._hints = dict(zip(self._places, later, strict=False))

    def lay_out(self, position: int, step: Step, modes: dict[Var, int]) -> Any:
        """Gives a view of the step's operator. The steps must come in the order of their pushes."""
        bundle, offset = self._places[position]
        address = bundle.original + offset
        ctypes.memmove(address, step.model, len(step.model))
        operator = memory.view(Operator, address)
        operator.size, operator.place = size_for(len(modes), 0), offset // SIZE_STEP
        operator.sequence, operator.context = position, 0
        operator.other = self._hints.get(position, 0)
        operator.request_count = operator.waiting = len(modes)
        if step.kind < CALLABLE:
            # One reference keeps its Vars, its frame, which is not copied, and its original, from
            # which a reclaimer learns of those that it stands for.
            frame = ctypes.create_string_buffer(step.frame)
            self._held.append(kept := (step.arguments, step.converted, frame, bundle, *modes))
            operator.arguments, operator.converted = id(kept), 0
            operator.payload = ctypes.addressof(frame) if step.frame else operator.payload
        for at, (var, mode) in enumerate(modes.items()):
            request = memory.view(Request, address + _OPERATOR + at * _REQUEST)
            request.operator, request.mode = address, mode
            request.variable = ctypes.addressof(state_of(var))
            self._line_up(var, ctypes.addressof(request))
        return operator

    def _add_bundle(self, sizes: dict[int, int]) -> None:
        bundle = memory.allocate(Bundle, _BUNDLE + sum(sizes.values()))
        bundle.cover.stage, bundle.cover.size = FINISHED, _BUNDLE
        bundle.original, bundle.members, bundle.size = ctypes.addressof(bundle), len(sizes), _BUNDLE
        for position, size in sizes.items():
            self._places[position] = bundle, bundle.size
            bundle.size += size
        self.bundles.append(bundle.original)

    def _line_up(self, var: Var, request: int) -> None:
        first, last = self.lines.get(var, (request, None))
        if last is not None:
            memory.view(Request, last).next = request
        self.lines[var] = first, request


def _packed(sizes: dict[int, int]) -> Iterator[dict[int, int]]:
    """The sizes of steps by position, in as many at a time as a bundle holds."""
    members: dict[int, int] = {}
    for position, size in sizes.items():
        if members and _BUNDLE + sum(members.values()) + size > MOST_BYTES:
            yield members
            members = {}
        members[position] = size
    yield members
