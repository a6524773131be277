"""What an operator can learn about the thread that runs it."""

import threading
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from weftline.engine import compiled
from weftline.engine.core.state import Activation, Operator
from weftline.engine.device import Device, cpu
from weftline.engine.errors import twin_of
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
        self.has_raised = weakref.WeakSet[Device]()


_this_thread = _Preparations()


def current_worker() -> Worker | None:
    """The `.device`, `.lane` and `.state` of the calling operator's worker, or None outside one."""
    for operator in running_operators():
        device = memory.object_at(operator.origin.device) or cpu(0)
        return Worker(device, LANES[operator.lane], state_for(device))
    return None


def state_for(device: Device) -> Any:
    return _this_thread.outcomes.get(device, (None, None))[0]


def is_in_operator() -> bool:
    return bool(compiled.get_thread_local(compiled.runtime.operator_key))


def running_operators() -> Iterator[Any]:
    """Views of those that the calling thread is inside, innermost first."""
    address = compiled.get_thread_local(compiled.runtime.operator_key)
    while address:
        activation = memory.view(Activation, address)
        yield memory.view(Operator, activation.operator)
        address = activation.outer


def try_to_prepare(device: Device) -> bool:
    """Call its initializer, once on each thread, and give whether that succeeded."""
    outcomes = _this_thread.outcomes
    if device._initializer is not None and device not in outcomes:
        outcomes[device] = None, None  # It may push to its own device, in naive mode.
        try:
            outcomes[device] = device._initializer(), None
        except BaseException as error:
            outcomes[device] = None, error
    return device._initializer is None or outcomes[device][1] is None


def prepare(device: Device) -> None:
    """The same before an operator, which fails with what the initializer raised."""
    if not try_to_prepare(device) and (failure := _this_thread.outcomes[device][1]) is not None:
        if device in _this_thread.has_raised:  # One object would gather every failure's notes.
            raise twin_of(failure)().with_traceback(failure.__traceback__)
        _this_thread.has_raised.add(device)
        raise failure


def forget_preparations() -> None:
    """For the child of a fork: the states are the parent's, to use and to finalize."""
    memory.immortal([*_this_thread.outcomes.values()])
    _Preparations.__init__(_this_thread)
