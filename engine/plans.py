"""What `core/replay.py` needs in order to admit a captured graph to an engine as it is now."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

from weftline.engine import compiled
from weftline.engine.core import replay
from weftline.engine.core.drafts import Mention
from weftline.engine.core.state import CALLABLE, WRITES
from weftline.engine.originals import Originals
from weftline.engine.precedence import direct_predecessors, in_strands
from weftline.engine.probes import probe_for
from weftline.engine.steps import Step
from weftline.engine.variables import Var, state_of
from weftline.jit import memory

if TYPE_CHECKING:
    from weftline.engine.engines import Engine


class Plan:
    """It holds all that the layout points to."""

    def __init__(self, engine: Engine, steps: list[Step]) -> None:
        self.identity, self._steps = engine._identity, steps
        modes = [step.current_modes() for step in steps]
        writes: dict[Var, int] = {}
        for var, mode in (pair for each in modes for pair in each.items()):
            writes[var] = writes.get(var, 0) + (mode & WRITES != 0)
        compiled.claim(engine._address, tuple(writes))
        routes = {_route_of(step) for step in steps}
        crews = {route: engine._crew_for(*route) for route in routes}
        inline = next((crew for crew in crews.values() if crew.state.is_inline), None)
        self._is_inline = inline is not None
        self._held: list[object] = [crews]
        if inline is not None:
            engine._pools.pinned.add(inline.device())

        predecessors = [*direct_predecessors(modes)]
        # Operators that will run one after another lie side by side, and so retire together.
        originals = Originals({at: len(modes[at]) for at in in_strands(predecessors)})
        models = self._array(replay.Model, len(steps))
        for position, (step, model) in enumerate(zip(steps, models, strict=True)):
            operator = originals.lay_out(position, step, modes[position])
            operator.waiting += not predecessors[position]
            operator.queue = (inline or crews[_route_of(step)]).address
            if inline:  # One queue and falling priorities give the order of the pushes.
                operator.priority = -position
            self._held.append(title := step.title)
            model.operator, model.title = ctypes.addressof(operator), id(title)
        roots = [models[at].operator for at, ahead in enumerate(predecessors) if not ahead]
        queues = [crew.address for crew in filter(None, [inline, *crews.values()])]

        self._held += [originals, plan := memory.allocate(replay.Plan)]
        plan.steps, plan.count = ctypes.addressof(models), len(steps)
        plan.bundles, plan.bundle_count = self._words(originals.bundles), len(originals.bundles)
        plan.roots, plan.root_count = self._words(roots), len(roots)
        plan.nbytes = sum(step.nbytes for step in steps)
        plan.has_callables = any(step.kind >= CALLABLE for step in steps)
        plan.summary.scheduler = engine._address
        plan.summary.mentions, plan.summary.count = self._mentions(writes), len(writes)
        plan.lines = self._words([end for var in writes for end in originals.lines[var]])
        plan.queues, plan.queue_count = self._words(queues), len(queues)
        self._address = ctypes.addressof(plan)

    def admit(self, engine: Engine) -> bool:
        """Gives False if the plan is out of date."""
        is_observed = engine._scheduler.checks or compiled.runtime.has_listeners
        probes = tuple(probe_for(engine, step) for step in self._steps) if is_observed else ()
        first = compiled.replay_plan(self._address, probes)
        if first != replay.OUTDATED and self._is_inline:
            engine._pools.run_inline_queues()
            engine._after_inline(first, None)
        return bool(first != replay.OUTDATED)

    def _mentions(self, writes: dict[Var, int]) -> int:
        mentions = self._array(Mention, len(writes))
        for mention, (var, count) in zip(mentions, writes.items(), strict=True):
            mention.variable, mention.mode = ctypes.addressof(state_of(var)), count
        return ctypes.addressof(mentions)

    def _array(self, struct: type, length: int) -> Any:
        self._held.append(array := memory.allocate_array(struct, length))
        return array

    def _words(self, values: list[int]) -> int:
        self._held.append(array := (ctypes.c_size_t * len(values))(*values))
        return ctypes.addressof(array)


def _route_of(step: Step) -> tuple[object, str, bool]:
    return step.given_device, step.lane, step.kind >= CALLABLE
