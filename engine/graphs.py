"""`capture`: recording pushes once, to make them again cheaply."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any, NoReturn, final

from weftline.engine import capturing, compiled
from weftline.engine.core import replay as core
from weftline.engine.core.drafts import Draft, Mention
from weftline.engine.core.state import CALLABLE, WRITES, Scheduler
from weftline.engine.errors import EngineError
from weftline.engine.precedence import direct_predecessors, in_strands
from weftline.engine.probes import probe_for
from weftline.engine.steps import Step
from weftline.engine.variables import Var, state_of
from weftline.jit import memory

if TYPE_CHECKING:
    from weftline.engine.engines import Engine


@final
class Graph:
    """The pushes that a `capture` block recorded. It keeps their arguments alive."""

    __module__ = "weftline.engine"

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._steps: list[Step] = []
        self._is_complete = False
        self._plan: _Plan | None = None

    def replay(self) -> None:
        """Make the recorded pushes again: all of them, or if this raises before running, none."""
        engine, plan = self._engine, self._plan
        if not self._is_complete:
            raise EngineError("a graph cannot be replayed until its capture has ended")
        outer: Graph | None = capturing.current()
        if outer is not None:
            return outer._extend(engine, self._steps)
        if not self._steps:
            return engine._check_open()
        while plan is None or plan.identity != engine._identity or not plan.admit(engine):
            self._plan = plan = _Plan(engine, self._steps)

    def to_dot(self) -> str:
        """The operators and their direct dependencies, in Graphviz's language."""
        lines = [f"  {at} [label={_quoted(step.name)}];" for at, step in enumerate(self._steps)]
        for at, ahead in enumerate(direct_predecessors(step.modes for step in self._steps)):
            for earlier, var in ahead.items():
                label = "" if var.name is None else f" [label={_quoted(var.name)}]"
                lines.append(f"  {earlier} -> {at}{label};")
        return "\n".join(["digraph {", *lines, "}", ""])

    def __len__(self) -> int:
        return len(self._steps)

    def __repr__(self) -> str:
        return f"<Graph of {len(self)} operators>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Graph cannot be copied or pickled")

    def _extend(self, engine: Engine, steps: list[Step]) -> None:
        if engine is not self._engine:
            raise EngineError("this thread is capturing the pushes of another engine")
        self._steps += steps


class Capture:
    """`with` this records the thread's pushes, and gives the graph."""

    def __init__(self, engine: Engine) -> None:
        self._graph, self._was_entered = Graph(engine), False

    def __enter__(self) -> Graph:
        if self._was_entered:
            raise EngineError("a capture serves for one block; make another")
        self._was_entered = True
        try:
            capturing.start(self._graph)
        except BaseException:
            self._leave()
            raise
        return self._graph

    if TYPE_CHECKING:

        def __exit__(self, *exception: object) -> None: ...
    else:
        __exit__ = compiled.leave_block

    def _leave(self, *exception: object) -> None:
        capturing.stop(self._graph)
        self._graph._is_complete = True

    _recover = _leave


def record(graph: Graph, draft: int) -> None:
    scheduler = memory.view(Scheduler, memory.view(Draft, draft).scheduler)
    graph._extend(memory.object_at(scheduler.engine), [step := Step(draft)])
    for var in step.writes:
        state_of(var).writes_pushed += 1


class _Plan:
    """Steps laid out for `core/replay.py`. It holds all that the layout points to."""

    def __init__(self, engine: Engine, steps: list[Step]) -> None:
        self.identity, self._steps = engine._identity, steps
        self._held: list[object] = []
        modes = [step.current_modes() for step in steps]
        writes: dict[Var, int] = {}
        for var, mode in (pair for each in modes for pair in each.items()):
            writes[var] = writes.get(var, 0) + (mode & WRITES != 0)
        compiled.claim(engine._address, tuple(writes))
        routes = {_route_of(step) for step in steps}
        crews = {route: engine._crew_for(*route) for route in routes}
        inline = next((crew for crew in crews.values() if crew.state.is_inline), None)
        self._is_inline = inline is not None
        self._held.append(crews)
        if inline is not None:
            engine._pools.pinned.add(inline.device())

        models = self._array(core.Model, len(steps))
        predecessors = [*direct_predecessors(modes)]
        for position, ahead in enumerate(predecessors):
            step, model = steps[position], models[position]
            self._lay_out(step, model)
            self._mention(modes[position], model)
            model.is_root = not ahead
            model.operator.queue = (inline or crews[_route_of(step)]).address
            if inline:  # One queue and falling priorities give the order of the pushes.
                model.operator.priority = -position
        queues = [crew.address for crew in filter(None, [inline, *crews.values()])]

        self._plan = plan = memory.allocate(core.Plan)
        plan.steps, plan.count = ctypes.addressof(models), len(steps)
        plan.placing = self._words(in_strands(predecessors))
        plan.nbytes = sum(step.nbytes for step in steps)
        plan.has_callables = any(step.kind >= CALLABLE for step in steps)
        plan.queues, plan.queue_count = self._words(queues), len(queues)
        plan.summary.scheduler = engine._address
        self._mention(writes, plan.summary)
        self._address = ctypes.addressof(plan)

    def admit(self, engine: Engine) -> bool:
        """Gives False if the plan is out of date."""
        is_observed = engine._scheduler.checks or compiled.runtime.has_listeners
        probes = tuple(probe_for(engine, step) for step in self._steps) if is_observed else ()
        first = compiled.replay_plan(self._address, probes)
        if first != core.OUTDATED and self._is_inline:
            engine._pools.run_inline_queues()
            engine._after_inline(first, None)
        return bool(first != core.OUTDATED)

    def _lay_out(self, step: Step, model: Any) -> None:
        operator = model.operator
        ctypes.memmove(ctypes.byref(operator), step.model, len(step.model))
        self._held.append(title := step.title)
        operator.context, model.title = 0, id(title)
        if step.frame:  # Rather than copy the frame, each operator keeps it alive.
            frame = ctypes.create_string_buffer(step.frame)
            self._held.append(both := (step.arguments, frame))
            operator.arguments, operator.payload = id(both), ctypes.addressof(frame)

    def _mention(self, modes: dict[Var, int], holder: Any) -> None:
        mentions = self._array(Mention, len(modes))
        for mention, (var, mode) in zip(mentions, modes.items(), strict=True):
            mention.variable, mention.mode = ctypes.addressof(state_of(var)), mode
        holder.mentions, holder.count = ctypes.addressof(mentions), len(modes)
        self._held.append(modes)

    def _array(self, struct: type, length: int) -> Any:
        self._held.append(array := memory.allocate_array(struct, length))
        return array

    def _words(self, values: list[int]) -> int:
        self._held.append(array := (ctypes.c_size_t * len(values))(*values))
        return ctypes.addressof(array)


def _route_of(step: Step) -> tuple[object, str, bool]:
    return step.given_device, step.lane, step.kind >= CALLABLE


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
