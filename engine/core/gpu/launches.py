"""Launching one entry of a kernel, and fetching its results and its fault. See `jit/gpus.py`."""

from __future__ import annotations

from typing import cast

from weftline.engine.core import sync
from weftline.engine.core.gpu import streams, transfers
from weftline.engine.core.gpu.driver import CUDA_ERROR_OUT_OF_MEMORY, Address, Handle
from weftline.engine.core.gpu.state import Card, Stream
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.abi import Context
from weftline.jit.gpus import BLOCK, MOST_PARAMETERS, REPORT_WORDS, Bytes, Launch, Program
from weftline.jit.lowlevel import Pointer, i32, i64, sizeof, stack_array, text, u16, u32, u64

_REPORT_BYTES = REPORT_WORDS * 8


@function
def launch(program: Program, wanted: Launch, context: Context) -> i32:
    running = streams.own(cast(Card, program.gpu))
    entry = entry_of(running, program, wanted) if streams.is_sound(running) else None
    if entry is None or not (clear_report(running) and fit_results(running, wanted.result_words)):
        return 1
    wanted.parameters[0], wanted.parameters[1] = i64(running.report), i64(running.results)
    places = stack_array(object, MOST_PARAMETERS)
    for position in range(wanted.parameter_count):
        places[position] = wanted.parameters + position
    no_extra = cast(Pointer[object], 0)
    width = min(wanted.threads, BLOCK)
    blocks = u32((wanted.threads + width - 1) // width)
    status = running.card.driver.cuLaunchKernel(
        entry, blocks, 1, 1, u32(width), 1, 1, 0, running.handle, places, no_extra
    )
    running.is_busy = True
    if not streams.check(running, status, text("cuLaunchKernel")):
        return 1
    if wanted.may_fail and has_failed(running, context):
        return 1
    wanted.results = running.copy_of_results
    copy, results = cast(Bytes, cast(object, wanted.results)), cast(Bytes, running.results)
    return transfers.download(running.card, copy, results, wanted.result_words * sizeof(i64))


@function
def entry_of(running: Stream, program: Program, wanted: Launch) -> Handle:
    """Null after a failure. The first use has the driver compile the PTX, which takes a while."""
    entry = program.functions[wanted.number].load("acquire")
    if entry is not None:
        return entry
    driver, made = running.card.driver, stack_array(object, 1)
    sync.park(running.card.loading)
    if program.module.load("relaxed") is None:
        status = driver.cuModuleLoadData(made, program.ptx)
        if has_made_room(running.card, status):
            status = driver.cuModuleLoadData(made, program.ptx)
        if streams.check(running, status, text("cuModuleLoadData")):
            program.module.store(made[0], "relaxed")
    module = program.module.load("relaxed")
    sync.unpark(running.card.loading)
    if module is None:
        return None
    status = driver.cuModuleGetFunction(made, module, wanted.name)
    if not streams.check(running, status, text("cuModuleGetFunction")):
        return None
    program.functions[wanted.number].store(made[0], "release")
    return made[0]


@function
def allocate(running: Stream, nbytes: i64) -> Address:
    made = stack_array(u64, 1)
    status = running.card.driver.cuMemAlloc_v2(made, u64(nbytes))
    if has_made_room(running.card, status):
        status = running.card.driver.cuMemAlloc_v2(made, u64(nbytes))
    return made[0] if streams.check(running, status, text("cuMemAlloc_v2")) else u64(0)


@function
def has_made_room(card: Card, status: i32) -> bool:
    """Whether a call that gave this status is worth a second try."""
    release = card.release_spares
    if status != CUDA_ERROR_OUT_OF_MEMORY or release is None:
        return False
    release(card.pool)
    return True


@function
def clear_report(running: Stream) -> bool:
    running.report = running.report or allocate(running, _REPORT_BYTES)
    if running.report != 0 and not running.is_report_clear:
        fill = running.card.driver.cuMemsetD8Async
        status = fill(running.report, 0xFF, _REPORT_BYTES, running.handle)
        running.is_report_clear = streams.check(running, status, text("cuMemsetD8Async"))
    return running.is_report_clear


@function
def fit_results(running: Stream, words: i64) -> bool:
    """No launch is still using the old room, since one that has results is awaited."""
    if words > running.room_for_results:
        words = max(words, 2 * running.room_for_results)
        if running.results != 0:
            running.card.driver.cuMemFree_v2(running.results)
        py.free(running.copy_of_results)
        running.copy_of_results = cast(Pointer[i64], sync.allocate(words * sizeof(i64)))
        running.results = allocate(running, words * sizeof(i64))
        running.room_for_results = words if running.results != 0 else 0
    return streams.is_sound(running)


@function
def has_failed(running: Stream, context: Context) -> bool:
    """It waits for the launch."""
    report, running.is_report_clear = stack_array(i64, REPORT_WORDS), False
    source = cast(Bytes, running.report)
    if transfers.download(running.card, cast(Bytes, report), source, _REPORT_BYTES) != 0:
        return True
    running.is_report_clear = report[0] == -1
    for position in range(0 if running.is_report_clear else REPORT_WORDS):
        cast(Pointer[u16], context.fault)[position] = u16(report[position])
    return not running.is_report_clear
