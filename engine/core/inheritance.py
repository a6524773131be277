"""What the child of a fork does with state that the parent's threads left in mid-step."""

from __future__ import annotations

from typing import cast

from weftline.engine.core import leftovers, poison, probes, refusals, sync
from weftline.engine.core.state import Failure, Runtime, Scheduler, Variable
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe
from weftline.jit.lowlevel import sizeof


@function
def create_failure(runtime: Runtime) -> Failure:
    """One that no operator caused. It counts as reported, and so skips nothing."""
    failure = cast(Failure, sync.allocate(sizeof(Failure)))
    failure.runtime = runtime
    return failure


@function
def take_value(variable: Variable, failure: Failure) -> None:
    """Its old poison is not dropped, since a worker may have been about to replace it."""
    variable.is_empty = True
    poison.put_on(variable, poison.prepend(failure, None))


@function
def end_if_forked(scheduler: Scheduler, error: Maybe) -> None:
    """After an operator's function. In a child that it forked, the work ahead is the parent's."""
    if scheduler.is_inherited:
        probes.attempt(scheduler.runtime.end_forked_child, error)


@function
def is_interrupted(scheduler: Scheduler | None) -> bool:
    """For a blocked thread: run signal handlers. If one raises or forks, an exception is set."""
    if py.PyErr_CheckSignals() != 0:
        return True
    if scheduler is not None and not leftovers.free_own(scheduler.runtime):
        return True
    if scheduler is None or not scheduler.is_inherited:
        return False
    return not refusals.refuse(scheduler.runtime, refusals.FORKED, None)
