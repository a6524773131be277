"""`capture`: recording pushes once, to make them again cheaply."""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn, final

from weftline.engine import capturing, compiled
from weftline.engine.core.drafts import Draft
from weftline.engine.core.state import Scheduler
from weftline.engine.errors import EngineError
from weftline.engine.plans import Plan
from weftline.engine.precedence import direct_predecessors
from weftline.engine.steps import Step
from weftline.engine.variables import state_of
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
        self._plan: Plan | None = None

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
            self._plan = plan = Plan(engine, self._steps)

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


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
