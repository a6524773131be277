"""Threads that work together keep off each other's cores, and keep their affinity."""

import os

import numpy as np
import pytest

from weftline import jit
from weftline.engine.core import guests, placement, sync
from weftline.engine.core.state import Queue, Scheduler, Worker
from weftline.jit.lowlevel import stack

pytestmark = pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")


@jit.kernel
def leave_this_core(out):
    worker, before = stack(Worker), placement.current_core()
    placement.step_aside(worker, before)
    out[0] = worker.may_move_at > 0 or placement.current_core() != before


@pytest.mark.parametrize("is_pinned", [False, True])
def test_moving_leaves_the_affinity_as_it_was(is_pinned):
    original, tried = os.sched_getaffinity(0), np.zeros(1, bool)
    allowed = {min(original)} if is_pinned else original
    os.sched_setaffinity(0, allowed)
    try:
        leave_this_core(tried)
        assert os.sched_getaffinity(0) == allowed
        assert tried[0]
    finally:
        os.sched_setaffinity(0, original)


@jit.kernel
def go_idle(has_guest, out):
    worker, scheduler = stack(Worker), stack(Scheduler)
    worker.queue = stack(Queue)
    worker.queue.crew.scheduler = scheduler
    guests.arrive(scheduler)
    if not has_guest:
        guests.depart(scheduler)
    guests.make_way(worker)
    out[0] = worker.may_move_at > 0


@pytest.mark.parametrize("has_guest", [False, True])
def test_an_idle_worker_leaves_a_core_only_while_a_caller_spins_on_it(has_guest):
    original, tried = os.sched_getaffinity(0), np.zeros(1, bool)
    os.sched_setaffinity(0, {min(original)})
    try:
        go_idle(has_guest, tried)
    finally:
        os.sched_setaffinity(0, original)
    assert tried[0] == has_guest


@jit.kernel
def vacate(duration, is_unparked, slept):
    parker, started = sync.new_parker(), sync.now()
    if is_unparked:
        sync.unpark(parker)
    placement.vacate(parker, duration)
    slept[0] = sync.now() - started
    sync.free_parker(parker)


@pytest.mark.parametrize("microseconds", [0, 100, 250, 600, 5000])
def test_naps_do_not_cut_a_sleep_short(microseconds):
    duration, slept = microseconds * sync.MICROSECOND, np.zeros(1, np.int64)
    vacate(duration, False, slept)
    assert slept[0] >= duration


def test_being_unparked_in_a_nap_ends_the_whole_sleep():
    duration, slept = 30 * sync.SECOND, np.zeros(1, np.int64)
    vacate(duration, True, slept)
    assert slept[0] < duration
