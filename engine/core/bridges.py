"""Splitting variables into parts, which is how `partition` takes effect with work pending.

A bridge is an operator that writes the old variables and the new, and runs nothing. So the parts
come after the earlier users of the whole, and inherit its poison. From its admission on, the old
variables are SPLIT, and whoever names one is given the parts instead.
"""

from __future__ import annotations

from weftline.engine.core import admission, completion, drafts, operators, sync
from weftline.engine.core.callees import WRITING
from weftline.engine.core.drafts import MENTIONS_ON_STACK, Draft, Mention
from weftline.engine.core.state import BRIDGE, SPLIT, Chain, Scheduler
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import PyObject
from weftline.jit.lowlevel import Inline, i64, stack, stack_array


@function
def split(scheduler: Scheduler, old: PyObject, parts: PyObject) -> None:
    """Both are tuples of Vars that are not SPLIT, and one thread splits at a time. It may raise."""
    draft = stack(Draft)
    drafts.begin(draft, scheduler, stack_array(Inline[Mention], MENTIONS_ON_STACK))
    admitted = (
        drafts.add_vars(draft, old, WRITING)
        and drafts.add_vars(draft, parts, WRITING)
        and admission.claim_variables(draft)
        and admit(draft, py.PyTuple_Size(old))
    )
    drafts.end(draft, admitted)


@function
def admit(draft: Draft, old_count: i64) -> bool:
    scheduler, ready, bridge = draft.scheduler, stack(Chain), None
    draft.operator.kind = BRIDGE
    sync.acquire(scheduler.admission.lock)
    if admission.find_deleted(draft) is None:
        bridge = admission.build(scheduler, draft.operator, draft.mentions, draft.count, 0)
    if bridge is not None:
        for position in range(old_count):
            draft.mentions[position].variable.engine.store(SPLIT, "release")
        if admission.request_all(bridge):
            operators.append(ready, bridge)
    sync.release(scheduler.admission.lock)
    completion.dispatch(scheduler, ready)
    if bridge is None and admission.refuse_deleted(draft):
        py.PyErr_NoMemory()
    return bridge is not None
