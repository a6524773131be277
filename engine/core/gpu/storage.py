"""The card's memory, straight from the driver. Any thread may call these."""

from __future__ import annotations

from typing import cast

from weftline.engine.core import sync
from weftline.engine.core.gpu import streams
from weftline.engine.core.gpu.driver import CUDA_ERROR_OUT_OF_MEMORY, CUDA_SUCCESS
from weftline.engine.core.gpu.state import Card, Stream
from weftline.jit import function
from weftline.jit.gpus import Bytes
from weftline.jit.lowlevel import i64, stack_array, text, u64

_PATIENCE = 200 * sync.MILLISECOND  # Other threads may keep some operator in flight for ever.


@function
def enter(card: Card) -> bool:
    """Make its context current, until `leave`."""
    return not card.is_inherited and card.driver.cuCtxPushCurrent_v2(card.context) == CUDA_SUCCESS


@function
def leave(card: Card) -> None:
    card.driver.cuCtxPopCurrent_v2(stack_array(object, 1))


@function
def allocate(card: Card, nbytes: i64) -> Bytes | None:
    """Running out is for the caller to deal with. Anything else fails the running operator."""
    if not enter(card):
        return None
    address, running = stack_array(u64, 1), cast(Stream | None, streams.own(card))
    status = card.driver.cuMemAlloc_v2(address, u64(nbytes))
    leave(card)
    if running is not None and status != CUDA_ERROR_OUT_OF_MEMORY:
        streams.check(running, status, text("cuMemAlloc_v2"))
    return cast(Bytes, address[0]) if status == CUDA_SUCCESS else None


@function
def free(card: Card, memory: Bytes) -> None:
    if enter(card):
        card.driver.cuMemFree_v2(cast(u64, memory))  # It fails only if the context is dead.
        leave(card)


@function
def catch_up(card: Card) -> None:
    if enter(card):
        card.driver.cuCtxSynchronize()
        leave(card)
        give_up, attempts = sync.now() + _PATIENCE, 0
        while card.in_flight.load("acquire") != 0 and sync.now() < give_up:
            attempts = sync.back_off(attempts)
