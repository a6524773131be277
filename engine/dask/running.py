"""One call's tasks on the engine: each is an operator, and each result has a variable."""

import contextvars
from collections.abc import Callable, MutableMapping
from typing import Any

from weftline import engine
from weftline.engine.dask.nodes import Key
from weftline.engine.dask.ordering import Order
from weftline.engine.dask.tasks import Tasks

# The priority that the tasks of the enclosing call stay below, if this is inside a task.
_ceiling: contextvars.ContextVar[int] = contextvars.ContextVar("weftline.dask.ceiling")


class Run:
    """The engine decides when a task may start. This holds the results, and drops them.

    - `values`: the results that are wanted, or that a task which has not ended will use.
    - `failures`: what tasks have raised, earliest first. Once there is one, no task starts.
    - `_claims`: for each task, a list with an item for each reason to keep its result. Popping is
      atomic, so workers need no lock.
    """

    def __init__(self, tasks: Tasks, values: MutableMapping[Key, Any]) -> None:
        self.tasks, self.values = tasks, values
        self.order = Order(tasks)
        self.failures: list[tuple[int, BaseException]] = []
        self._group = engine.Group()
        self._is_stopped = False
        self._claims = tasks.users
        values.update(tasks.literals)

    def finish(self, push: Callable[..., None], device: engine.Device | None, workers: int) -> None:
        """Push every task and wait. A task's exception is left in `failures`."""
        for task in self.tasks.wanted:
            self._claims[task].append(task)
        # A task that waits for a nested call lends its worker. If that went to its siblings
        # first, they would all be in progress at once, each with a thread and its memory.
        outer = _ceiling.get(None)
        ceiling = 0 if outer is None else outer + len(self.order.sequence)
        token = _ceiling.set(ceiling)
        try:
            with self._group:
                self._push_all(push, device, ceiling, self.order.find_gates(2 * workers))
        except engine.EngineError:
            if not self.failures:  # Otherwise it only tells of what the failure cancelled.
                raise
        finally:
            self._is_stopped = True
            _ceiling.reset(token)

    def arguments_of(self, task: int) -> dict[Key, Any]:
        values = self.values
        return {key: values[key] for key in self.tasks.nodes[task].dependencies}

    def compute(self, task: int) -> None:
        tasks, values, claims = self.tasks, self.values, self._claims
        values[tasks.keys[task]] = tasks.nodes[task](self.arguments_of(task))
        for source in tasks.inputs[task]:
            claims[source].pop()
            if not claims[source]:
                values.pop(tasks.keys[source], None)  # Two last users may both get here.

    def _push_all(
        self,
        push: Callable[..., None],
        device: engine.Device | None,
        priority: int,
        gates: dict[int, int],
    ) -> None:
        keys, inputs, operate = self.tasks.keys, self.tasks.inputs, self._operate
        new_var = engine.hooks.empty_var
        variables: list[engine.Var | None] = [None] * len(keys)
        variable_of = variables.__getitem__
        for task in self.order.sequence:
            if self._is_stopped:
                break
            priority -= 1
            variables[task] = variable = new_var()
            key = keys[task]
            name = key[0] if type(key) is tuple and key else key
            push(
                operate,
                [variables[gates[task]]] if task in gates else [*map(variable_of, inputs[task])],
                [variable],
                args=(task,),
                device=device,
                priority=priority,
                name=name if type(name) is str else "dask",
                infer=False,
            )

    def _operate(self, task: int) -> None:
        """It never raises: after Ctrl-C nobody owns a failure, and `waitall` would get it."""
        if not self._is_stopped:
            try:
                self.compute(task)
            except BaseException as error:
                self.failures.append((task, error))
                self._is_stopped = True
                self._group.cancel()
