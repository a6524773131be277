"""Compiles cases with the core and the model, runs their searches, and reads off the results."""

import ctypes
import platform
import sys
import time
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from weftline.jit import backend, cache
from weftline.jit.lowlevel import allocate, sizeof, view
from weftline.jit.markers import Compilable
from weftline.tools.explore import instrument
from weftline.tools.explore.findings import Outcome, Step, Violation
from weftline.tools.explore.model import machine as m
from weftline.tools.explore.model import search, states

IS_SUPPORTED = platform.machine() == "x86_64"  # LLVM's `setjmp` intrinsic exists for few targets.

_STEPS_AT_ONCE = 2**15  # Python looks for a Ctrl-C, and makes room for more states, in between.
_EXPORTS: tuple[Compilable, ...] = (search.start, search.advance, states.move_to)


class Explorer:
    """`changes` replaces functions of the core, to show what the explorer makes of a fault."""

    def __init__(
        self, cases: Iterable[Compilable], changes: Mapping[object, Compilable] | None = None
    ) -> None:
        exports = {_symbol(function): function for function in (*_EXPORTS, *cases)}
        with backend.lock:
            text, self._places = instrument.lower(exports, changes or {})
            image = cache.fetch(text, lambda: backend.compile_object(text, effort="light"))
            self._code = backend.Code(image, exports)

    def explore(
        self, case: Compilable, bound: int | None, max_states: int = sys.maxsize
    ) -> Outcome:
        """Try every schedule with at most `bound` preemptions, or with None, every schedule."""
        started, state = time.perf_counter(), allocate(search.Search)
        path = np.empty(search.MAX_DEPTH * sizeof(search.Fork), np.uint8)
        snapshots = np.empty(search.SNAPSHOT_BYTES, np.uint8)
        state.path, state.snapshots = path.ctypes.data, snapshots.ctypes.data
        entries = self._move_table(state, 4 * _STEPS_AT_ONCE)

        address, preemptions = ctypes.addressof(state), search.UNBOUNDED if bound is None else bound
        body = self._code.address(_symbol(case))
        machine = view(
            m.Machine, self._call(search.start, ctypes.c_int64, address, body, preemptions)
        )
        has_more = True
        while has_more and state.seen.count < max_states:
            if state.seen.count + _STEPS_AT_ONCE > state.seen.capacity * 3 // 4:
                entries = self._move_table(state, 2 * state.seen.capacity)
            has_more = self._call(search.advance, ctypes.c_bool, address, _STEPS_AT_ONCE)
        del entries
        return Outcome(
            states=state.seen.count,
            schedules=state.schedules,
            endings=state.endings,
            seconds=time.perf_counter() - started,
            was_cut_short=has_more,
            reached={
                place.location: bool(machine.reached[site])
                for site, place in enumerate(self._places)
                if place is not None and not place.remark
            },
            violation=None if machine.verdict == m.SOUND else self._violation(state, machine),
        )

    def simplest_violation(self, case: Compilable, found: Violation) -> Violation:
        """One with as few preemptions as possible, which is usually far easier to follow."""
        for bound in range(found.preemptions):
            if simpler := self.explore(case, bound).violation:
                return simpler
        return found

    def _call(self, function: Compilable, result: Any, *words: int) -> Any:
        prototype = ctypes.CFUNCTYPE(result, *[ctypes.c_int64] * len(words))
        return prototype(self._code.address(_symbol(function)))(*words)

    def _move_table(self, state: Any, capacity: int) -> object:
        """Gives what keeps the new entries alive."""
        entries = np.zeros(capacity * sizeof(states.Entry), np.uint8)
        self._call(
            states.move_to, None, ctypes.addressof(state.seen), entries.ctypes.data, capacity
        )
        return entries

    def _violation(self, state: Any, machine: Any) -> Violation:
        forks = [
            view(search.Fork, state.path + at * sizeof(search.Fork)) for at in range(state.depth)
        ]
        moves = [fork.moves[fork.tried - 1] for fork in forks]
        return Violation(
            verdict=machine.verdict,
            culprit=self._where_it_is(view(m.Thread, machine.running)),
            schedule=[
                Step(
                    _name(view(m.Thread, move.thread)),
                    move.status,
                    self._places[move.site],
                    move.answer,
                )
                for move in moves
            ],
            preemptions=sum(move.preempts for move in moves),
            threads=[*map(self._where_it_is, machine.threads[: machine.common.thread_count])],
        )

    def _where_it_is(self, thread: Any) -> Step:
        return Step(_name(thread), thread.status, self._places[thread.site], answer=False)


def _name(thread: Any) -> str:
    return ctypes.string_at(thread.name).decode()


def _symbol(function: Compilable) -> str:
    return f"{function.__module__}.{function.__name__}"
