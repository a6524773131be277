"""Making a kernel for a card, and knowing one when it is seen."""

import weakref
from collections.abc import Callable
from typing import Any, NoReturn, cast

from weftline import jit
from weftline.engine import Device, hooks
from weftline.jit.gpus import Follower, Gpu
from weftline.jit.lowlevel import fixed_kernel
from weftline.ops.core.state import Task

_made = weakref.WeakSet[jit.Kernel]()


def kernel_on(device: Device | None, python_function: Callable[..., None]) -> jit.Kernel:
    assert device is not None
    _made.add(kernel := fixed_kernel(python_function, hooks.card_of(device)))
    return kernel


def card_for(name: str, kernel: jit.Kernel, device: Device | None) -> int:
    """The address of the device's `Gpu`, or 0. A kernel for the host cannot reach its memory."""
    if device is None or device.kind != "gpu":
        return 0
    if kernel not in _made:
        refuse(name)
    return hooks.card_of(device).address


def refuse(name: str) -> NoReturn:
    raise NotImplementedError(f"{name} has no GPU form; move its arrays with .to(engine.cpu(0))")


@jit.function
def gpu_of(task: Task) -> Any:
    return cast(Gpu, task.plan.gpu)


@jit.function
def end(task: Task) -> None:
    """In place of `tasks.end`, since the card is not done with the task's memory yet."""
    gpu = gpu_of(task)
    gpu.when_done(gpu, cast(Follower, task.plan.runtime.close_task), task)
