"""Watching what a graph pushes, and what building it costs."""

import sys

from weftline import engine
from weftline.engine import hooks


def events_of(call, *args):
    """Those of the operators that the call pushes, in the order of their pushes."""
    events = []
    engine.waitall()
    hooks.add_listener(events.append)
    try:
        call(*args)
        engine.waitall()
    finally:
        hooks.remove_listener(events.append)
    operators = [each for each in events if isinstance(each, hooks.OperatorEvent)]
    return sorted(operators, key=lambda each: each.pushed)


def pushed_by(call, *args):
    return [each.name for each in events_of(call, *args)]


def assert_linear(build):
    """`build(size)` makes no more calls for each node when there are four times as many."""

    def calls_for(size):
        count, before = 0, sys.getprofile()

        def note(frame, event, argument):
            nonlocal count
            count += 1

        sys.setprofile(note)
        try:
            build(size)
        finally:
            sys.setprofile(before)
        return count

    sizes = (192, 4 * 192)  # Either is enough for a chain to be bundled.
    for size in sizes:  # Their kernels are compiled here.
        build(size)
    small, large = map(calls_for, sizes)
    assert large < 4.3 * small
