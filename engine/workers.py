"""What an operator can learn about the thread that runs it."""

import contextlib
import threading
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from weftline.engine import compiled
from weftline.engine.core.state import Activation, Operator
from weftline.engine.device import Device, cpu
from weftline.jit import memory

LANES = ("compute", "copy", "priority")


class Worker(NamedTuple):
    """Where an operator is running. `state` is what the device's initializer gave this thread."""

    device: Device
    lane: str
    state: Any


class _Preparations(threading.local):
    def __init__(self) -> None:
        self.outcomes: weakref.WeakKeyDictionary[Device, tuple[object, BaseException | None]]
        self.outcomes = weakref.WeakKeyDictionary()


_this_thread = _Preparations()


def current_worker() -> Worker | None:
    """The `.device`, `.lane` and `.state` of the calling operator's worker, or None outside one."""
    for operator in running_operators():
        device = memory.object_at(operator.origin.device) or cpu(0)
        state, _ = _this_thread.outcomes.get(device, (None, None))
        return Worker(device, LANES[operator.lane], state)
    return None


def running_operators() -> Iterator[Any]:
    """Views of those that the calling thread is inside, innermost first."""
    address = compiled.get_thread_local(compiled.runtime.operator_key)
    while address:
        activation = memory.view(Activation, address)
        yield memory.view(Operator, activation.operator)
        address = activation.outer


def prepare(device: Device) -> None:
    """Call its initializer, once on each thread. If that raised, so does every call of this."""
    if device._initializer is None:
        return
    outcomes = _this_thread.outcomes
    if device not in outcomes:
        outcomes[device] = None, None  # It may push to its own device, in naive mode.
        try:
            outcomes[device] = device._initializer(), None
        except BaseException as error:
            outcomes[device] = None, error
    if (failure := outcomes[device][1]) is not None:
        raise failure


def try_to_prepare(device: Device) -> bool:
    with contextlib.suppress(BaseException):
        prepare(device)
        return True
    return False
