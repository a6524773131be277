"""The running operator's stream. Once a call on it has failed, the operator makes no more."""

from __future__ import annotations

from typing import cast

from weftline.engine.core.gpu.driver import (
    CU_EVENT_DISABLE_TIMING,
    CU_STREAM_NON_BLOCKING,
    CUDA_SUCCESS,
    Handle,
    Text,
)
from weftline.engine.core.gpu.state import Card, Sequel, Stream
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.gpus import Follower
from weftline.jit.lowlevel import i32, stack_array, text


@function
def own(card: Card) -> Stream:
    return cast(Stream, py.PyThread_tss_get(card.stream_key))


@function
def check(running: Stream, status: i32, call: Text) -> bool:
    if status != CUDA_SUCCESS and running.status == CUDA_SUCCESS:
        running.status, running.failed_call = status, call
    return status == CUDA_SUCCESS


@function
def is_sound(running: Stream) -> bool:
    return running.status == CUDA_SUCCESS


@function
def create(running: Stream) -> bool:
    """On first need, so that a failure is one operator's and not the thread's for life."""
    if running.handle is None:
        made = stack_array(object, 1)
        status = running.card.driver.cuStreamCreate(made, CU_STREAM_NON_BLOCKING)
        running.handle = made[0] if check(running, status, text("cuStreamCreate")) else None
    return running.handle is not None


@function
def new_event(running: Stream) -> Handle:
    """Null if there is none to be had."""
    made = stack_array(object, 1)
    status = running.card.driver.cuEventCreate(made, CU_EVENT_DISABLE_TIMING)
    return made[0] if check(running, status, text("cuEventCreate")) else None


@function
def record(running: Stream, event: Handle) -> bool:
    status = running.card.driver.cuEventRecord(event, running.handle)
    return check(running, status, text("cuEventRecord"))


@function
def synchronise(running: Stream) -> bool:
    """Even after a failure, since what was queued before it may still be using memory."""
    if running.is_busy:
        status = running.card.driver.cuStreamSynchronize(running.handle)
        check(running, status, text("cuStreamSynchronize"))
        running.is_busy = False
    return is_sound(running)


@function
def stream(card: Card) -> Handle:
    own(card).is_busy = True
    return own(card).handle


@function
def when_done(card: Card, follow: Follower, argument: object) -> None:
    sequel = own(card).sequel
    sequel.function, sequel.argument = follow, argument


@function
def play(sequel: Sequel) -> None:
    follow = sequel.function
    if follow is not None:
        follow(sequel.argument)
