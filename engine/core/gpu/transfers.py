"""Copies between the host and the card.

The driver copies asynchronously only from and to pinned memory. So a copy goes in chunks through
two pinned stages: while the card works on one, this thread fills or empties the other.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core.gpu import streams
from weftline.engine.core.gpu.state import Card, Stage, Stream
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.gpus import Bytes
from weftline.jit.lowlevel import i32, i64, stack_array, text, u64

CHUNK = 2**22


@function
def upload(card: Card, target: Bytes, source: Bytes, nbytes: i64) -> i32:
    """It is done with the source when it returns."""
    running = streams.own(card)
    for start in range(0, nbytes, CHUNK):
        stage, size = next_stage(running), min(CHUNK, nbytes - start)
        if stage is None:
            break
        py.memcpy(stage.memory, source + start, size)
        copy, place = card.driver.cuMemcpyHtoDAsync_v2, cast(u64, target + start)
        status = copy(place, stage.memory, u64(size), running.handle)
        note_use(running, stage, status, text("cuMemcpyHtoDAsync_v2"))
    return i32(not streams.is_sound(running))


@function
def download(card: Card, target: Bytes, source: Bytes, nbytes: i64) -> i32:
    running = streams.own(card)
    arriving = fetch(running, source, nbytes)
    for start in range(0, nbytes, CHUNK):
        stage, arriving = arriving, fetch(running, source + start + CHUNK, nbytes - start - CHUNK)
        if stage is None or not is_free(running, stage):
            break
        py.memcpy(target + start, stage.memory, min(CHUNK, nbytes - start))
    if nbytes > 0 and streams.is_sound(running):
        running.is_busy = False  # The last chunk came after all else.
    return i32(not streams.is_sound(running))


@function
def fetch(running: Stream, source: Bytes, left: i64) -> Stage | None:
    """Queue the copy of a chunk to the stage that this gives."""
    stage = next_stage(running) if left > 0 else None
    if stage is not None:
        copy = running.card.driver.cuMemcpyDtoHAsync_v2
        status = copy(stage.memory, cast(u64, source), u64(min(CHUNK, left)), running.handle)
        note_use(running, stage, status, text("cuMemcpyDtoHAsync_v2"))
    return stage


@function
def next_stage(running: Stream) -> Stage | None:
    running.turn ^= 1
    stage = running.stages[running.turn]
    if not streams.is_sound(running):
        return None
    if stage.event is None:
        stage.event = streams.new_event(running)
    if stage.memory is None:
        made = stack_array(object, 1)
        status = running.card.driver.cuMemHostAlloc(made, CHUNK, 0)
        if streams.check(running, status, text("cuMemHostAlloc")):
            stage.memory = cast(Bytes, made[0])
    return stage if is_free(running, stage) else None


@function
def is_free(running: Stream, stage: Stage) -> bool:
    """It waits for the card to be done with the stage. Gives False after a failure."""
    if not streams.is_sound(running):
        return False
    status = running.card.driver.cuEventSynchronize(stage.event)
    return streams.check(running, status, text("cuEventSynchronize"))


@function
def note_use(running: Stream, stage: Stage, status: i32, call: Bytes) -> None:
    running.is_busy = True
    if streams.check(running, status, call):
        streams.record(running, stage.event)
