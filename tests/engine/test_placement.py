"""A worker that shares a core with its partner moves, and keeps its affinity."""

import os

import numpy as np
import pytest

from weftline import jit
from weftline.engine.core import placement
from weftline.engine.core.state import Worker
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
