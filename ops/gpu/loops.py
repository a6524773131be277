"""Writes the kernel of an elementwise loop, for one body, its types and a number of axes.

A thread finds its element's indices by dividing, so strides are data and need no new kernel.
"""

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple, cast

from weftline import jit
from weftline.engine import Device
from weftline.jit import memory
from weftline.jit.lowlevel import Inline, Length, Pointer, Struct, i64, u64
from weftline.ops import tiling
from weftline.ops.core import tasks
from weftline.ops.core.state import MOST_OPERANDS
from weftline.ops.gpu import kernels
from weftline.ops.layouts import DType, Layout, pointer_type
from weftline.ops.loops import Guarded, defined_by
from weftline.ops.steps import settings_of

# A thread takes so many elements, and loads them all before it stores any. One load at a time does
# not keep the card's memory busy.
_LANES = 4
_NARROW_BITS = 31  # Indices that fit are divided by multiplying.


class Axis(Struct):
    length: i64
    inverse: u64  # `index * inverse >> shift` is `index // length`.
    shift: u64
    strides: Annotated[Pointer[i64], Length(MOST_OPERANDS)]


class Grid(Struct):
    size: i64
    turns: i64  # For each element of the grid, in a loop that goes in order.
    axes: Pointer[Inline[Axis]]  # Innermost first.


class Operand(NamedTuple):
    stored: DType
    computed: DType
    is_number: bool


class Form(NamedTuple):
    """All that a kernel depends on, but for what it does with an element."""

    device: Device | None
    operands: tuple[Operand, ...]  # The result is first.
    rank: int
    is_wide: bool


def mapping(
    body: Callable[..., Any], layouts: Sequence[Layout], types: Sequence[DType], may_fail: bool
) -> tuple[jit.Kernel, Any]:
    """The kernel and settings for `layouts[0] = body(*layouts[1:])`."""
    axes = _axes_of(layouts)
    general = body.general if isinstance(body, Guarded) else body
    lanes = 1 if may_fail or len(axes) > 2 else _LANES  # With one, the first bad element is found.
    return _mapping_kernel(_form_of(layouts, types, axes), general, lanes), _grid_of(axes)


def gathering(layouts: Sequence[Layout]) -> tuple[jit.Kernel, Any]:
    """As `loops.gathering_kernel`."""
    axes, types = _axes_of(layouts), [each.dtype for each in layouts]
    return _gathering_kernel(_form_of(layouts, types, axes)), _grid_of(axes)


def scattering(layouts: Sequence[Layout], adds: bool) -> tuple[jit.Kernel, Any]:
    """As `loops.scattering_kernel`. Each thread goes through all the offsets, in order."""
    shape, types = layouts[0].shape, [each.dtype for each in layouts]
    axes = tiling.collapse(shape, [each.broadcast_strides(shape) for each in layouts])
    apart, picked = ([x for x in axes if bool(x.strides[0]) == moves] for moves in (True, False))
    form = _form_of(layouts, types, axes)
    return _scattering_kernel(form, len(apart), adds), _grid_of(apart, picked)


def _axes_of(layouts: Sequence[Layout]) -> list[tiling.Axis]:
    """Neighbouring threads write neighbouring elements."""
    shape = layouts[0].shape
    strides = [each.broadcast_strides(shape) for each in layouts]
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[0][axis]))
    return tiling.collapse_in(order, shape, strides) or [tiling.Axis(1, (0,) * len(layouts))]


def _form_of(layouts: Sequence[Layout], types: Sequence[DType], axes: Sequence[object]) -> Form:
    pairs = zip(layouts, types, strict=True)
    operands = tuple(Operand(x.dtype, computed, x.weak is not None) for x, computed in pairs)
    return Form(layouts[0].device, operands, len(axes), layouts[0].size >= 2**_NARROW_BITS)


def _grid_of(axes: Sequence[tiling.Axis], in_order: Sequence[tiling.Axis] = ()) -> Any:
    laid_out = memory.allocate_array(Axis, len(axes) + len(in_order))
    for target, axis in zip(laid_out, [*axes, *in_order], strict=True):
        length = max(axis.length, 1)
        target.length, target.shift = length, _NARROW_BITS + (length - 1).bit_length()
        target.inverse = -(-(1 << target.shift) // length)
        target.strides[: len(axis.strides)] = axis.strides
    size, turns = (math.prod(axis.length for axis in each) for each in (axes, in_order))
    grid = settings_of(Grid, size=size, turns=turns, axes=ctypes.addressof(laid_out))
    grid.keeps_alive = laid_out
    return grid


@functools.cache
def _mapping_kernel(form: Form, body: Callable[..., Any], lanes: int) -> jit.Kernel:
    writer, inputs, loads, stores = _Writer(form), range(1, len(form.operands)), [], []
    for lane in range(lanes):
        loads += writer.locate(f"min(thread + {lane} * threads, size - 1)", range(form.rank), lane)
        loads += [f"value{at}_{lane} = {writer.read(at, lane)}" for at in inputs]
        value = f"body({', '.join(f'value{at}_{lane}' for at in inputs)})"
        stores += [f"if thread + {lane} * threads < size:", f"    {writer.write(value, lane)}"]
    return writer.kernel(body.__name__, lanes, [*loads, *stores], body=body)


@functools.cache
def _gathering_kernel(form: Form) -> jit.Kernel:
    writer = _Writer(form)
    lines = [*writer.locate("thread", range(form.rank), 0), f"place1_0 += {writer.read(2, 0)}"]
    return writer.kernel("gather", 1, [*lines, writer.write(writer.read(1, 0), 0)])


@functools.cache
def _scattering_kernel(form: Form, apart: int, adds: bool) -> jit.Kernel:
    writer = _Writer(form)
    value = f"{writer.read(0, 1)} + {writer.read(1, 1)}" if adds else writer.read(1, 1)
    turn = writer.locate("turn", range(apart, form.rank), 1, start="place{at}_0")
    turn += [f"place0_1 += {writer.read(2, 1)}", writer.write(value, 1)]
    lines = [*writer.locate("thread", range(apart), 0), "for turn in range(turns):"]
    return writer.kernel("scatter", 1, [*lines, *(f"    {line}" for line in turn)])


class _Writer:
    def __init__(self, form: Form) -> None:
        self._form = form
        self._arrays = [at for at, each in enumerate(form.operands) if not each.is_number]

    def locate(self, index: str, axes: range, lane: int, start: str = "start{at}") -> list[str]:
        """Lines that point each array's `place` for this lane at an element."""
        lines = [f"rest = {index}"]
        lines += [f"place{at}_{lane} = {start.format(at=at)}" for at in self._arrays]
        for axis in axes:
            if axis == axes[-1]:
                lines.append("index = rest")
            else:
                wide, narrow = (
                    f"rest // length{axis}",
                    f"i64(u64(rest) * inverse{axis} >> shift{axis})",
                )
                lines.append(f"above = {wide if self._form.is_wide else narrow}")
                lines.append(f"index, rest = rest - above * length{axis}, above")
            lines += [f"place{at}_{lane} += index * stride{at}_{axis}" for at in self._arrays]
        return lines

    def read(self, at: int, lane: int) -> str:
        if at not in self._arrays:
            return f"number{at}"
        return f"Computed{at}(cast(Pointer{at}, place{at}_{lane})[0])"

    def write(self, value: str, lane: int) -> str:
        return f"cast(Pointer0, place0_{lane})[0] = Stored0(Computed0({value}))"

    def kernel(self, name: str, lanes: int, loop: list[str], **helpers: object) -> jit.Kernel:
        lines = [
            "grid = cast(Grid, begin(task))",
            f"size, turns, threads = grid.size, grid.turns, -(-grid.size // {lanes})",
            *self._settings(),
            "for thread in prange(threads):",
            *(f"    {line}" for line in loop),
            "end(task)\n",
        ]
        names = {"begin": tasks.begin, "end": kernels.end, "prange": jit.prange, "cast": cast}
        helpers |= {"Grid": Grid, "i64": i64, "u64": u64, **names}
        for at, (stored, computed, _) in enumerate(self._form.operands):
            helpers |= {f"Stored{at}": stored.type, f"Computed{at}": computed.type}
            helpers[f"Pointer{at}"] = pointer_type(stored)
        source = "\n    ".join([f"def {name}_grid(task):", *lines])
        return kernels.kernel_on(self._form.device, defined_by(source, f"{name}_grid", helpers))

    def _settings(self) -> list[str]:
        """The host reads them, since the card cannot."""
        lines = []
        for at in range(len(self._form.operands)):
            data = f"task.slots[{at}].data"
            number = f"number{at} = Computed{at}(cast(Pointer{at}, {data})[0])"
            lines.append(f"start{at} = {data}" if at in self._arrays else number)
        for axis in range(self._form.rank):
            lines += [f"{x}{axis} = grid.axes[{axis}].{x}" for x in ("length", "inverse", "shift")]
            lines += [f"stride{at}_{axis} = grid.axes[{axis}].strides[{at}]" for at in self._arrays]
        return lines
