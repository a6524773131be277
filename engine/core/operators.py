"""Finding the parts of an operator and the one that is running, and chaining operators."""

from __future__ import annotations

from typing import cast

from weftline.engine.core import sync
from weftline.engine.core.state import (
    ASYNCHRONOUS,
    CACHE_LINE,
    FOREIGN_ASYNCHRONOUS,
    GPU_KERNEL,
    KERNEL,
    SIZE_STEP,
    Activation,
    Chain,
    Operator,
    Request,
    Runtime,
    Scheduler,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.lowlevel import Inline, Pointer, i64, prefetch, sizeof, u8


@function
def size_for(requests: i64, frame_words: i64) -> i64:
    size = sizeof(Operator) + requests * sizeof(Request) + frame_words * sizeof(i64)
    return size + -size % SIZE_STEP


@function
def requests_of(operator: Operator) -> Pointer[Inline[Request]]:
    return cast(Pointer[Inline[Request]], cast(Pointer[Inline[Operator]], operator) + 1)


@function
def is_kernel(operator: Operator) -> bool:
    return operator.kind == KERNEL or operator.kind == GPU_KERNEL


@function
def is_asynchronous(operator: Operator) -> bool:
    return operator.kind == ASYNCHRONOUS or operator.kind == FOREIGN_ASYNCHRONOUS


@function
def prefetch_shared(operator: Operator | None) -> None:
    """Fetch what all who handle an operator need, in one go. Another core usually has it."""
    for offset in range(CACHE_LINE, 4 * CACHE_LINE, CACHE_LINE):
        prefetch(cast(Pointer[u8], operator) + offset)


@function
def prefetch_before(request: Request) -> None:
    """The same from its request, without following a pointer that may no longer be valid."""
    prefetch_shared(cast(Operator, cast(Pointer[Inline[Operator]], request) + -1))


@function
def activate(operator: Operator, activation: Activation) -> Activation:
    """Until `deactivate`, pushes from this thread count as the operator's."""
    key = operator.queue.crew.scheduler.runtime.operator_key
    activation.operator = operator
    activation.outer = cast(Activation | None, sync.swap_thread_local(key, activation))
    return activation


@function
def deactivate(activation: Activation) -> None:
    key = activation.operator.queue.crew.scheduler.runtime.operator_key
    sync.swap_thread_local(key, activation.outer)


@function
def innermost(runtime: Runtime) -> Activation | None:
    """What the calling thread is running, for any engine."""
    return cast(Activation | None, py.PyThread_tss_get(runtime.operator_key))


@function
def thread_number(runtime: Runtime) -> i64:
    return cast(i64, py.PyThread_tss_get(runtime.thread_key))


@function
def is_inside(runtime: Runtime) -> bool:
    """Whether the calling thread is one of an engine's own, or is running an operator."""
    return thread_number(runtime) < 0 or innermost(runtime) is not None


@function
def current(scheduler: Scheduler) -> Operator | None:
    """The innermost operator of this scheduler that the calling thread is running."""
    activation = innermost(scheduler.runtime)
    while activation is not None and activation.operator.queue.crew.scheduler is not scheduler:
        activation = activation.outer
    return None if activation is None else activation.operator


@function
def append(chain: Chain, operator: Operator) -> None:
    operator.next = None
    if chain.last is None:
        chain.first = operator
    else:
        chain.last.next = operator
    chain.last = operator


@function
def move_all(source: Chain, chain: Chain) -> None:
    """To the end of `chain`, from one that is not empty."""
    if chain.last is None:
        chain.first = source.first
    else:
        chain.last.next = source.first
    chain.last = source.last
    source.first = source.last = None


@function
def pop(chain: Chain) -> Operator | None:
    operator = chain.first
    if operator is None or operator is chain.last:  # To look at its `next` could cost a miss.
        chain.first = chain.last = None
    else:
        chain.first = operator.next
    return operator
