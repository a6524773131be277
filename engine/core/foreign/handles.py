"""Making and releasing variables and functions. Python does the work: see `capi/tables.py`."""

from __future__ import annotations

from typing import cast

from weftline.engine.core import drafts, signals, waits
from weftline.engine.core.drafts import Draft, Mention
from weftline.engine.core.foreign import visits
from weftline.engine.core.foreign.state import OK, Definition, Error, Table, Text, Variables
from weftline.engine.core.push import scheduler_of
from weftline.engine.core.state import EXCLUDES, LENDS, Scheduler, Signal, Variable
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe
from weftline.jit.lowlevel import Inline, Pointer, i32, i64, stack, stack_array, text


@function
def new_var(table: Table, name: Text | None, flags: i32, error: Error | None) -> object:
    words = stack_array(i64, 2)
    words[0], words[1] = cast(i64, name), flags
    return cast(object, words[0] if visits.ask(table, text("new_var"), words, error) == OK else 0)


@function
def vars_of(
    table: Table, holder: Maybe, found: Variables, count: Pointer[i64], error: Error | None
) -> i32:
    words = stack_array(i64, 3)
    words[0], words[1], words[2] = cast(i64, holder), cast(i64, found), cast(i64, count)
    return visits.ask(table, text("vars_of"), words, error)


@function
def var_object(variable: Variable | None) -> Maybe:
    return None if variable is None else py.carrier_of(variable)


@function
def release_var(table: Table, variable: Variable | None) -> None:
    scheduler = scheduler_of(table.engine)
    if variable is not None and (scheduler.is_closed or not leave_to_waiter(scheduler, variable)):
        words = stack_array(i64, 1)
        words[0] = cast(i64, variable)
        visits.ask(table, text("release_var"), words, None)


@function
def leave_to_waiter(scheduler: Scheduler, variable: Variable) -> bool:
    """Have a handle's reference dropped after the variable's users, if they are this engine's."""
    if variable.engine.load("acquire") != scheduler.identity:
        return False
    draft, first = stack(Draft), stack(Signal)
    drafts.begin(draft, scheduler, stack_array(Inline[Mention], 1))
    draft.mentions[0].variable, draft.mentions[0].mode, draft.count = variable, EXCLUDES, 1
    draft.operator.references = LENDS  # It drops its Var, without having counted it.
    waits.queue_waiters(draft, first)  # Short of memory, this leaks the variable.
    signals.drop_chain(first.next)
    return True


@function
def define(table: Table, definition: Definition | None, error: Error | None) -> object:
    words = stack_array(i64, 1)
    words[0] = cast(i64, definition)
    return cast(object, words[0] if visits.ask(table, text("define"), words, error) == OK else 0)
