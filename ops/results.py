"""Where a kernel that fills a whole dense array puts it: in a new array, or in `out`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from weftline.jit import Kernel
from weftline.ops import layouts, mapping
from weftline.ops.layouts import DType, Layout, Shape, as_device, as_dtype
from weftline.ops.steps import Step, kernel_step


def requested(
    shape: Shape,
    dtype: Any,
    default: DType,
    device: object,
    out: Layout | None,
    order: Sequence[int] | None = None,
) -> Layout:
    """The new array that a caller's `dtype=` and `device=` ask for. `out` has the next word."""
    if out is None:
        return layouts.dense(shape, as_dtype(dtype, default), as_device(device), order)
    result = layouts.dense(
        shape, as_dtype(dtype, out.dtype), as_device(device or out.device), order
    )
    layouts.common_device([result, out])
    mapping.check_out(out, shape, result.dtype)
    return result


def filling_step(
    name: str,
    kernel: Kernel,
    settings: Any,
    result: Layout,
    inputs: Sequence[Layout],
    out: Layout | None,
    *,
    updates: int = 0,
) -> Step:
    """The kernel writes `out` itself if that is laid out as `result` is, and overlaps no input."""
    launch = (name, kernel, settings)
    fresh = kernel_step(*launch, result, inputs, updates=updates)
    copied = copied_to(out, fresh)
    if out is None or out.arrangement != result.arrangement:
        return copied
    return kernel_step(*launch, out, inputs, has_out=True, updates=updates, detour=copied.run)


def copied_to(out: Layout | None, step: Step) -> Step:
    if out is None:
        return step
    mapping.check_out(out, step.result.shape, step.result.dtype)
    copy = mapping.copy_step(step.result, out, has_out=True).run
    return Step(out, lambda *operands: copy(step.run(*operands[:-1]), operands[-1]))
