"""The kernels that move a dense array between the host and a card."""

import functools
from typing import Any, cast

from weftline import jit
from weftline.engine import Device
from weftline.jit.lowlevel import Struct, i64
from weftline.ops.core.tasks import begin
from weftline.ops.gpu.kernels import end, gpu_of, kernel_on
from weftline.ops.layouts import Layout
from weftline.ops.steps import Step, kernel_step, settings_of


class _Size(Struct):
    nbytes: i64


def moving_step(name: str, source: Layout, result: Layout, has_out: bool) -> Step:
    """Both are in C order and of one type, and one of them is on the host."""
    kernel = _kernel((result if result.is_on_gpu else source).device, result.is_on_gpu)
    size = settings_of(_Size, nbytes=result.nbytes)
    return kernel_step(name, kernel, size, result, [source], has_out=has_out, lane="copy")


@functools.cache
def _kernel(device: Device | None, is_upload: bool) -> jit.Kernel:
    def move(task: Any) -> None:
        nbytes, gpu = cast(_Size, begin(task)).nbytes, gpu_of(task)
        copy = gpu.upload if is_upload else gpu.download
        copy(gpu, task.slots[0].data, task.slots[1].data, nbytes)
        end(task)

    return kernel_on(device, move)
