"""Writes the kernel of an elementwise loop, for one body and one way of reaching each operand.

Along a row an operand is dense, fixed or strided. Each gets its own spelling, so that a dense row
vectorises and a broadcast one is loaded once. A transposed input is first made dense, tile by tile.
"""

import dataclasses
import functools
import itertools
import linecache
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, cast

from weftline import jit
from weftline.jit import backend, lowlevel, vocabulary
from weftline.jit.lowlevel import Pointer, stack_array, u8
from weftline.ops.core import tasks
from weftline.ops.core.pieces import Tiling
from weftline.ops.core.state import Bytes
from weftline.ops.layouts import DType, pointer_type
from weftline.ops.tiling import LONGEST_FOLDED_ROW, TRANSPOSED_AREA, Axis

_KERNEL = """\
def {name}(task):
    tiling, runtime = cast(Tiling, begin(task)), task.plan.runtime
    piece_size, along, down = tiling.piece_size, tiling.axes[0].strides, tiling.axes[1].strides
    for piece in {pieces}(tiling.pieces):
        costs(piece_size)
        starts = stack_array(Bytes, {count})
        rows, columns = runtime.locate(task, piece, starts)
        {staging}
        for row in range(rows):
            {before}
            {loop}
            {after}
    end(task)
"""
_PLAIN_LOOP = """\
for column in {columns}(columns):
    {statement}"""

# Each span first asks for memory that lies some way ahead, in this row or the next. The processor's
# own prefetching stops at every page, and does not know where a row ends.
_PREFETCHING_LOOP = """\
first = 0
while first < columns:
    wraps = first + {lead} >= columns
    lead = first + {lead} - wraps * columns
    for line in range({lines}):
        ahead = lead + line * {line}
        {prefetches}
    stop = min(first + {span}, columns)
    for step in independent(stop - first):
        column = first + step
        {statement}
    first = stop"""
_PREFETCH = "prefetch(start{0} + wraps * down[{0}] + ahead * {1}, for_writing={2})"

# In bytes of the widest operand, and chosen with the benchmark's broadcast and library. Short rows,
# and arrays that the nearer caches hold, take up to twice as long with prefetching.
_LINE, _SPAN, _LEAD = 64, 512, 1024
_LONG_ROW, _LARGE_ARRAY = 2 * _LEAD, 2**21
_HUGE_ARRAY = 2**24  # With its result, it fills the last-level cache of one of AMD's chiplets.

Pace: TypeAlias = Literal["plain", "prefetching", "uncached"]
_Range: TypeAlias = Literal["range", "independent", "uncached"]

# A span is tested before any of it is written, since the result may be an input. It is short enough
# to stay in the nearest cache until then. The `prefetch` keeps LLVM from vectorising the last loop,
# which takes long and would make every lane pay for both sides of each branch.
_GUARDED_LOOP = """\
first = 0
while first < columns:
    stop, is_usual = min(first + 512, columns), True
    for step in independent(stop - first, 2):  # More vectors at a step only take longer to compile.
        column = first + step
        is_usual &= applies({values})
    if is_usual:
        for step in independent(stop - first):
            column = first + step
            {quick}
    else:
        for column in range(first, stop):
            prefetch(starts)
            {general}
    first = stop"""
_BETWEEN_LINES = "\n" + " " * 12

_numbers = itertools.count()


class Access(NamedTuple):
    """How a kernel reaches one operand."""

    stored: DType
    computed: DType  # What the body takes or gives.
    mode: Literal["dense", "fixed", "strided", "transposed"]

    @staticmethod
    def of(stored: DType, computed: DType, stride: int) -> "Access":
        if stride == stored.itemsize:
            return Access(stored, computed, "dense")
        return Access(stored, computed, "strided" if stride else "fixed")

    def staged(self, position: int, columns: Axis, rows: Axis) -> "Access":
        """The same for an input of a loop with these axes, which may be better off transposed."""
        size, fits = self.stored.itemsize, columns.tile * rows.tile <= TRANSPOSED_AREA
        is_transposed = rows.strides[position] == size and columns.strides[position] % size == 0
        pays = self.mode == "strided" and is_transposed and fits and rows.tile >= 4
        return self._replace(mode="transposed") if pays else self


@dataclasses.dataclass(frozen=True)
class Guarded:
    """A body that does not vectorise, with a `quick` one that does, wherever that `applies`.

    There the two must give the same bits, or an element's result would depend on its neighbours.
    """

    general: Callable[..., Any]
    applies: Callable[..., Any]
    quick: Callable[..., Any]

    def __call__(self, *values: Any) -> Any:
        return self.general(*values)


@jit.function
def swap_bytes(value: Any) -> Any:
    given, swapped = stack_array(type(value), 1), stack_array(type(value), 1)
    given[0], size = value, lowlevel.sizeof(type(value))
    for position in range(size):
        cast(Bytes, swapped)[position] = cast(Pointer[u8], given)[size - 1 - position]
    return swapped[0]


def pace_for(body: object, axes: Sequence[Axis], *operands: Access) -> Pace:
    """Only arrays that outgrow some cache are worth a second kernel, and only with AVX-512."""
    features = backend.host().features.split(",")
    if isinstance(body, Guarded) or "+avx512f" not in features:
        return "plain"  # A guarded body's time goes into computing.
    widest = max(_dense_sizes(operands).values(), default=0)
    nbytes = math.prod(axis.length for axis in axes) * widest
    if "+sse4a" in features:  # Only AMD's processors have it. Zen 5 loses 10 to 30% by prefetching.
        return "uncached" if nbytes >= _HUGE_ARRAY else "plain"
    is_long = axes[0].tile * widest >= _LONG_ROW
    return "prefetching" if is_long and nbytes >= _LARGE_ARRAY else "plain"


def _dense_sizes(operands: Sequence[Access]) -> dict[int, int]:
    return {at: each.stored.itemsize for at, each in enumerate(operands) if each.mode == "dense"}


@functools.cache
def mapping_kernel(
    body: Callable[..., Any], result: Access, *inputs: Access, pace: Pace
) -> jit.Kernel:
    """`result = body(*inputs)`"""
    return _Writer([result, *inputs]).mapping_kernel(body, pace)


@functools.cache
def folding_kernel(
    body: Callable[..., Any], fold_row: Callable[..., None], mapped: Access, *inputs: Access
) -> jit.Kernel:
    """Each row of `body(*inputs)` goes to the stack, and from there to `fold_row`.

    That takes the result's part of the row, the values, their count and the row's number.
    """
    writer = _Writer([mapped, *inputs])
    writer.divert_rows(fold_row)
    return writer.mapping_kernel(body)


@functools.cache
def gathering_kernel(result: Access, source: Access, offsets: Access) -> jit.Kernel:
    """`result = source`, with an offset in bytes added to the address of each of its elements."""
    writer = _Writer([result, source, offsets])
    return writer.kernel(None, writer.write(0, writer.read(1, shift=writer.read(2))))


@functools.cache
def scattering_kernel(result: Access, source: Access, offsets: Access) -> jit.Kernel:
    """The reverse. It runs in order, so the last of several writes to an element stays."""
    writer = _Writer([result, source, offsets])
    return writer.kernel(None, writer.write(0, writer.read(1), writer.read(2)), "range")


@functools.cache
def accumulating_kernel(result: Access, source: Access, offsets: Access) -> jit.Kernel:
    """As `scattering_kernel`, but it adds to what is there."""
    writer = _Writer([result, source, offsets])
    shift = writer.read(2)
    total = f"{writer.read(0, shift)} + {writer.read(1)}"
    return writer.kernel(None, writer.write(0, total, shift), "range")


def defined_by(source: str, name: str, names: Mapping[str, object]) -> Any:
    """The function that this source defines, filed where the compiler can read it."""
    filename = f"<ops.{name} {next(_numbers)}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
    scope = {**names, "__name__": __name__}
    exec(compile(source, filename, "exec"), scope)
    return scope[name]


class _Writer:
    def __init__(self, operands: Sequence[Access]) -> None:
        self._operands = operands
        self._staging: list[str] = []  # The lines ahead of each piece,
        self._before: list[str] = []  # and of each row.
        self._after = ""
        self._names: dict[str, object] = {
            **{
                name: getattr(lowlevel, name)
                for name in ("cast", "costs", "independent", "prefetch")
            },
            "begin": tasks.begin,
            "end": tasks.end,
            "prange": jit.prange,
            "uncached": vocabulary.uncached,
            "Bytes": Bytes,
            "Tiling": Tiling,
            "stack_array": stack_array,
            "swap_bytes": swap_bytes,
        }
        for at, (stored, computed, mode) in enumerate(operands):
            self._names[f"Stored{at}"], self._names[f"Computed{at}"] = stored.type, computed.type
            self._names[f"Pointer{at}"] = pointer_type(stored)
            if mode == "transposed":
                self._stage(at, stored.itemsize)
            else:
                self._before.append(f"start{at} = starts[{at}] + row * down[{at}]")
            if mode == "strided":
                self._before.append(f"stride{at} = along[{at}]")

    def _stage(self, at: int, size: int) -> None:
        self._staging += [
            f"tile{at} = stack_array(Stored{at}, {TRANSPOSED_AREA})",
            f"runtime.transpose(tile{at}, starts[{at}], along[{at}], rows, columns, {size})",
        ]
        self._before.append(f"start{at} = tile{at} + row * columns")

    def divert_rows(self, fold_row: Callable[..., None]) -> None:
        self._names["fold_row"] = fold_row
        self._staging.append(f"line = stack_array(Stored0, {LONGEST_FOLDED_ROW})")
        self._before[0] = "start0 = line"
        self._after = "fold_row(starts[0] + row * down[0], line, columns, row)"

    def read(self, at: int, shift: str = "") -> str:
        value = f"Computed{at}({self._in_byte_order(at, self._element(at, shift))})"
        if self._operands[at].mode != "fixed" or shift:
            return value
        self._before.append(f"value{at} = {value}")
        return f"value{at}"

    def write(self, at: int, value: str, shift: str = "") -> str:
        stored = self._in_byte_order(at, f"Stored{at}(Computed{at}({value}))")
        return f"{self._element(at, shift)} = {stored}"

    def mapping_kernel(self, body: Callable[..., Any], pace: Pace = "plain") -> jit.Kernel:
        values = ", ".join(self.read(at) for at in range(1, len(self._operands)))
        statement = self.write(0, f"body({values})")
        if isinstance(body, Guarded):
            quick = self.write(0, f"quick({values})")
            loop = _GUARDED_LOOP.format(values=values, quick=quick, general=statement)
            helpers = {"applies": body.applies, "quick": body.quick}
            return self._around(loop, "prange", body.general, **helpers)
        if pace == "prefetching":
            return self._around(self._prefetching_loop(statement), "prange", body)
        return self.kernel(body, statement, "uncached" if pace == "uncached" else "independent")

    def kernel(self, body: object, statement: str, columns: _Range = "independent") -> jit.Kernel:
        """With a plain `range` of columns, the pieces run in order too."""
        pieces = "range" if columns == "range" else "prange"
        return self._around(_PLAIN_LOOP.format(columns=columns, statement=statement), pieces, body)

    def _prefetching_loop(self, statement: str) -> str:
        sizes = _dense_sizes(self._operands)
        line, span, lead = (each // max(sizes.values()) for each in (_LINE, _SPAN, _LEAD))
        prefetches = "; ".join(_PREFETCH.format(at, size, at == 0) for at, size in sizes.items())
        return _PREFETCHING_LOOP.format(
            lines=_SPAN // _LINE,
            line=line,
            span=span,
            lead=lead,
            prefetches=prefetches,
            statement=statement,
        )

    def _around(self, loop: str, pieces: str, body: object, **helpers: object) -> jit.Kernel:
        name = f"{getattr(body, '__name__', 'copy')}_loop"
        source = _KERNEL.format(
            name=name,
            pieces=pieces,
            count=len(self._operands),
            staging=_BETWEEN_LINES[:-4].join(self._staging),
            before=_BETWEEN_LINES.join(self._before),
            loop=_BETWEEN_LINES.join(loop.splitlines()),
            after=self._after,
        )
        names = self._names | helpers | {"body": body}
        return lowlevel.fixed_kernel(defined_by(source, name, names))

    def _element(self, at: int, shift: str) -> str:
        start, mode = f"start{at} + {shift}" if shift else f"start{at}", self._operands[at].mode
        if mode == "strided":
            return f"cast(Pointer{at}, {start} + column * stride{at})[0]"
        return f"cast(Pointer{at}, {start})[{0 if mode == 'fixed' else 'column'}]"

    def _in_byte_order(self, at: int, value: str) -> str:
        return value if self._operands[at].stored.isnative else f"swap_bytes({value})"
