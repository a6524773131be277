"""Naming C's variables in a draft that borrows them."""

from __future__ import annotations

from typing import cast

from weftline.engine.core import admission, sync
from weftline.engine.core.drafts import MENTIONS_ON_STACK, Draft, Mention
from weftline.engine.core.foreign.state import Variables
from weftline.engine.core.state import BORROWS, Variable
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.lowlevel import Inline, Pointer, i64, sizeof

_MOST = 2**24


@function
def are_valid(variables: Variables | None, count: i64) -> bool:
    if variables is None or not 0 <= count <= _MOST:
        return count == 0
    nulls = 0
    for position in range(count):
        nulls += variables[position] is None
    return nulls == 0


@function
def begin(draft: Draft, count: i64) -> None:
    """After `drafts.begin`."""
    draft.operator.references = BORROWS
    if count > MENTIONS_ON_STACK:
        room = sync.allocate(count * sizeof(Mention))
        draft.mentions, draft.capacity = cast(Pointer[Inline[Mention]], room), count


@function
def add(draft: Draft, variables: Variables | None, count: i64, mode: i64) -> None:
    for position in range(count):
        mention = draft.mentions[draft.count + position]
        mention.variable, mention.mode = cast(Variable, cast(Variables, variables)[position]), mode
    draft.count += count


@function
def claim(draft: Draft) -> bool:
    """Like `admission.claim_variables`. Gives False if that is needed, to free or refuse one."""
    identity, is_new = draft.scheduler.identity, False
    for position in range(draft.count):
        owner = draft.mentions[position].variable.engine.load("acquire")
        if owner != identity and owner != 0:
            return False
        is_new |= owner == 0
    for position in range(draft.count if is_new else 0):
        draft.mentions[position].variable.engine.compare_exchange(0, identity, "acq_rel")
    return admission.is_usable(draft)


@function
def end(draft: Draft) -> None:
    if draft.capacity > MENTIONS_ON_STACK:
        py.free(draft.mentions)
