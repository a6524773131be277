"""The kernel of a softmax along dense rows.

Each pass takes all the rows of a piece, so short ones overlap in time and share the vectors of the
costly pass.
"""

import functools
import math
from typing import Any, cast

from weftline import jit
from weftline.jit.lowlevel import (
    costs,
    fixed_kernel,
    load_first,
    prefetch,
    splat,
    stack_array,
    store_first,
)
from weftline.jit.types import CACHE_LINE
from weftline.ops.core.tasks import begin, end
from weftline.ops.folding import runs
from weftline.ops.folding.folds import VECTOR_BYTES, Extents
from weftline.ops.folding.frames import PIECE
from weftline.ops.layouts import DType, pointer_type

_LONG_ROW = 64  # From here on it pays to take two registers at a step.
_EXPONENTIALS_ABREAST = 4  # Registers, which hide the latency of the polynomial.
_MOST_FETCHED = 8 * PIECE  # A longer piece would leave the cache again before its turn.


def softmax_kernel(dtype: DType, takes_log: bool, length: int) -> jit.Kernel:
    registers = 2 if length >= _LONG_ROW else 1
    return _kernel(dtype, takes_log, registers * VECTOR_BYTES // dtype.itemsize)


@functools.cache
def _kernel(dtype: DType, takes_log: bool, lanes: int) -> jit.Kernel:
    element, wide = dtype.type, _EXPONENTIALS_ABREAST * VECTOR_BYTES // dtype.itemsize
    elements: Any = pointer_type(dtype)
    highest, line_length = runs.narrower(max, lanes, 1), CACHE_LINE // dtype.itemsize

    @jit.function
    def shift(given: Any, made: Any, length: int) -> Any:
        """Gives the peak. That may pass over a NaN, which spoils the row through its total."""
        lowest: Any = splat(element(-math.inf), lanes)
        peaks = lowest
        for j in range(0, length, lanes):
            values: Any = load_first(given + j, length - j, lowest)
            peaks = max(peaks, values)
        peak = highest(peaks)[0]
        for j in range(0, length, lanes):
            store_first(made + j, length - j, load_first(given + j, length - j, lowest) - peak)
        return peak

    @jit.function
    def finish(given: Any, peak: Any, powers: Any, made: Any, length: int) -> None:
        zeros = totals = splat(element(0), lanes)
        for first in range(0, length, runs.BLOCK):
            block = zeros
            for j in range(first, min(first + runs.BLOCK, length), lanes):
                block += load_first(powers + j, length - j, zeros)
            totals += block
        scale = math.log(totals.sum()) if takes_log else 1 / totals.sum()
        for j in range(0, length, lanes):
            values = load_first((given if takes_log else powers) + j, length - j, zeros)
            values = values - peak - scale if takes_log else values * scale
            store_first(made + j, length - j, values)

    def softmax_rows(task: Any) -> None:
        extents = cast(Extents, begin(task))
        group, length, stride = extents.group, extents.length, extents.outer_stride
        for piece in jit.prange(extents.pieces):
            costs(group * length)
            rows = min(group, extents.outer - piece * group)
            source = task.slots[1].data + piece * group * stride
            out = cast(elements, task.slots[0].data) + piece * group * length
            peaks, size = stack_array(element, PIECE), rows * length
            # In place, a short row's load would wait for the store to the row before.
            powers = stack_array(element, PIECE) if rows > 1 else out
            for row in range(rows):
                given = cast(elements, source + row * stride)
                peaks[row] = shift(given, powers + row * length, length)
            # This pass leaves memory idle, so it fetches what the next two will wait for.
            following = cast(elements, source + rows * stride) if size <= _MOST_FETCHED else out
            for j in range(0, size, wide):
                for line in range(j, j + wide, line_length):
                    prefetch(out + line)
                    prefetch(following + line, for_writing=False)
                shifted: Any = load_first(powers + j, size - j, splat(element(0), wide))
                raised: Any = math.exp(shifted)
                store_first(powers + j, size - j, raised)
            for row in range(rows):
                given, start = cast(elements, source + row * stride), row * length
                finish(given, peaks[row], powers + start, out + start, length)
        end(task)

    return fixed_kernel(softmax_rows, vectorise=False)
