"""What `engine/plans.py` does, for graphs of `Native`s that all use one variable in one way."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from weftline.engine.core import bundles, drafts, operators, replay, sync
from weftline.engine.core.bundles import Bundle
from weftline.engine.core.drafts import Mention
from weftline.engine.core.replay import Line, Occasion, Plan
from weftline.engine.core.state import (
    FINISHED,
    NATIVE,
    SIZE_STEP,
    WRITES,
    Operator,
    Queue,
    Variable,
)
from weftline.jit import function
from weftline.jit.lowlevel import Inline, Pointer, i32, i64, sizeof, stack, stack_array, u8
from weftline.tools.explore.cases.rig import Rig, variable_of

STEPS = 3
_STEP_SIZE = sizeof(Operator) + SIZE_STEP  # With its one request.


@function
def replay_steps(
    rig: Rig, body: Callable[[object], i32], payloads: Pointer[object], variable: i64, mode: i64
) -> None:
    plan, line, summary, bundle = stack(Plan), stack(Line), stack(Mention), new_bundle()
    summary.variable = cast(Variable, variable_of(rig, variable))
    summary.mode = STEPS if mode & WRITES else 0
    plan.roots, plan.root_count = stack_array(Operator, STEPS), 1 if mode & WRITES else STEPS
    for position in range(STEPS):
        operator = plan.roots[position] = add_member(bundle)
        operator.waiting.store(i32(1 + (position < plan.root_count)), "relaxed")
        operator.kind, operator.queue, operator.sequence = NATIVE, rig.queue, position
        operator.entry, operator.payload = body, payloads[position]
        request = operators.requests_of(operator)[0]
        request.operator, request.variable, request.mode = operator, summary.variable, mode
        if position == 0:
            line.first = request
        else:
            line.last.next = request
        line.last = request
    drafts.begin(plan.summary, rig.core, cast(Pointer[Inline[Mention]], summary))
    plan.count, plan.lines = STEPS, cast(Pointer[Inline[Line]], line)
    plan.summary.count = plan.bundle_count = plan.queue_count = 1
    plan.bundles, plan.queues = stack_array(Bundle, 1), stack_array(Queue, 1)
    plan.bundles[0], plan.queues[0] = bundle, rig.queue
    assert replay.admit(plan, stack(Occasion)) >= 0, "a replay was refused"


@function
def new_bundle() -> Bundle:
    bundle = cast(Bundle, sync.allocate(sizeof(Bundle) + STEPS * _STEP_SIZE))
    bundle.cover.stage.store(FINISHED, "relaxed")
    bundle.original, bundle.size, bundle.cover.size = bundle, sizeof(Bundle), i32(sizeof(Bundle))
    return bundle


@function
def add_member(bundle: Bundle) -> Operator:
    operator = bundles.member(bundle, bundle.size // SIZE_STEP)
    operator.place = u8(bundle.size // SIZE_STEP)
    operator.size, operator.request_count = i32(_STEP_SIZE), i32(1)
    bundle.size, bundle.members = bundle.size + _STEP_SIZE, bundle.members + 1
    return operator
