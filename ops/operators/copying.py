"""Copies, casts, and moves between devices."""

from typing import Any

from weftline.ops import layouts, mapping
from weftline.ops.declaration import declare
from weftline.ops.layouts import Layout, as_device, as_dtype
from weftline.ops.steps import Step, view_step


@declare(1, method=True, gradient=[lambda g: g])
def copy(a: Layout, *, out: Layout | None = None) -> Step:
    """A new array with the same elements, in C order."""
    if out is None:
        return mapping.copy_step(a, layouts.dense(a.shape, a.dtype, a.device))
    mapping.check_out(out, a.shape, a.dtype)
    return mapping.copy_step(a, out, has_out=True)


@declare(
    1,
    method=True,
    sample={"dtype": "int32"},
    reference=lambda a, dtype: a.astype(dtype),
    gradient=[lambda g: g],
)
def astype(a: Layout, dtype: Any) -> Step:
    """A copy with another dtype. Floats are cut off towards zero, and integers wrap."""
    return mapping.copy_step(a, mapping.result_layout([a], as_dtype(dtype)), name="astype")


@declare(1, name="_transfer", takes_out=False, gradient=[lambda g: g])
def transfer(a: Layout, dtype: Any, device: object) -> Step:
    return mapping.copy_step(a, layouts.dense(a.shape, as_dtype(dtype), as_device(device)))


@declare(2, name="_assign", takes_numbers=True, takes_out=False)
def assign(value: Layout | None, target: Layout) -> Step:
    """`target[...] = value`, from any device."""
    if value is None:
        raise TypeError("None cannot be stored in an array")
    source = fit_for_assignment(value, target)
    step = mapping.copy_step(source, target, has_out=True, name="assign")
    if source is value:
        return step
    drop_axes = view_step(source).run
    return Step(target, lambda value, target: step.run(drop_axes(value), target))


def fit_for_assignment(value: Layout, target: Layout) -> Layout:
    """The value, without any leading axes of length 1 that the target lacks."""
    if not target.is_writable:
        raise ValueError("the destination is read-only")
    extra = max(value.ndim - target.ndim, 0)
    pairs = zip(value.shape[::-1], target.shape[::-1], strict=False)
    if any(n != 1 for n in value.shape[:extra]) or any(n not in (1, m) for n, m in pairs):
        raise ValueError(f"shape {value.shape} cannot be broadcast to {target.shape}")
    return value.viewed(value.shape[extra:], value.strides[extra:]) if extra else value
