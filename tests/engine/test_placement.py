"""A worker that shares a core with its partner moves, and keeps its affinity."""

import os

import numpy as np
import pytest

from weftline import jit
from weftline.engine.core import guests, placement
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
