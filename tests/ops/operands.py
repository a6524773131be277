"""Values to compute with, and the many ways in which people hold them."""

import math
import os
import tempfile
import zlib
from typing import NamedTuple

import hypothesis
import numpy as np
from hypothesis import strategies as st

from weftline import ops

# Nearly every example compiles a kernel, so the usual run has few. This multiplies them.
EFFORT = int(os.environ.get("OPS_TEST_EFFORT", "1"))

SIGNED = ("int64", "int32", "int16", "int8")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
FLOATS = ("float32", "float64")
DTYPES = (*FLOATS, *SIGNED, *UNSIGNED, "bool")

LARGE_SHAPES = (
    *[(2049,), (4099,), (32769,), (300_007,)],
    *[(3, 70_001), (70_001, 3), (2, 2051), (9001, 7), (131, 259), (517, 513)],
    *[(5, 67, 131), (129, 2, 130), (2053, 3, 2), (3, 5, 7, 211)],
)
_NUMBERS = (
    *(2, 0.5, True, -1, 0, 3, -7, 127, 128, 255, 256, -129, 2**31, 2**63 - 1, 2**63, -(2**63)),
    *(2**64 - 1, 2**64, -(2**70), False, -0.0, 0.1, -2.5, 1e30, 1e300, math.inf, math.nan),
)


def for_examples(label, count):
    """Runs the decorated `test(draw)` now, on the same examples every time."""

    def run(test):
        @hypothesis.seed(zlib.crc32(f"{label} {EFFORT}".encode()))
        @hypothesis.settings(
            max_examples=count * EFFORT,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate],  # Each step of shrinking would compile.
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(st.randoms(use_true_random=True))
        def example(random):
            random.seed(f"{label} {random.random()}")  # Or all tests would begin alike.
            test(Draw(random))

        example()

    return run


def edge_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, info.tiny, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7, 100.25]
        sizes = np.array([*sizes, 2**23 + 1, 2**52 + 1, 2.0**63, info.max, np.inf], dtype)
        return np.concatenate([sizes, -sizes, [np.nan]], dtype=dtype)
    info = np.iinfo(dtype)
    near = [0, 1, 2, 3, 7, 100, info.bits - 1, info.bits, info.max // 2 + 1, info.max - 1, info.max]
    return np.array(near + ([-1, -2, -7, info.min + 1, info.min] if info.min else []), dtype)


def any_values(rng, shape, dtype):
    edges = rng.choice(edge_values(dtype), shape)
    return np.where(rng.random(shape) < 0.4, edges, small_values(rng, shape, dtype))


def small_values(rng, shape, dtype):
    """They are full of ties, and their sums are exact in any order."""
    kind = np.dtype(dtype).kind
    whole = rng.integers(-20 if kind in "if" else 0, 2 if kind == "b" else 21, shape)
    return np.asarray(whole / 4 if kind == "f" else whole).astype(dtype)


def rare_edges(rng, shape, dtype):
    """Small values, but for a few that decide the result. Floats do not overflow."""
    values = small_values(rng, shape, dtype)
    edges = [np.nan, np.inf, -np.inf, -0.0, 99] if values.dtype.kind == "f" else edge_values(dtype)
    for _ in range(rng.integers(4) if values.size else 0):
        values.flat[rng.integers(values.size, size=2)] = rng.choice(edges)
    return values


def nearly_constant(rng, shape, dtype):
    """Zeros or ones but for a few, so that neither a product nor `any` is settled at once."""
    values = np.full(shape, rng.random() < 0.7, dtype)
    others = [0, -1, 2, 0.5, 3, np.nan] if values.dtype.kind == "f" else edge_values(dtype)
    if values.size:
        values.flat[rng.integers(values.size, size=5)] = rng.choice(others, 5)
    return values


def _flipped(a):
    return a[(..., *[slice(None, None, -1)] * a.ndim)]


def _sliced(values):
    whole = np.ones([2 * n + 1 for n in values.shape], values.dtype)
    part = whole[(..., *[slice(1, None, 2)] * values.ndim)]
    part[...] = values
    return part


def _padded(values):
    whole = np.ones([n + 3 for n in values.shape], values.dtype)
    part = whole[(..., *[slice(1, -2)] * values.ndim)]
    part[...] = values
    return part


def _rolled(values):
    axes = np.roll(np.arange(values.ndim), 1)
    return values.transpose(axes).copy().transpose(np.argsort(axes))


def _unaligned(values):
    moved = np.ndarray(values.shape, values.dtype, bytearray(values.nbytes + 1), 1)
    moved[...] = values
    return moved


def _mapped(values):
    with tempfile.TemporaryFile() as file:
        whole = np.memmap(file, values.dtype, "w+", shape=values.size + 1)
    whole[1:] = values.ravel()
    return whole[1:].reshape(values.shape)


def _read_only(values):
    frozen = values.copy()
    frozen.flags.writeable = False
    return frozen


def _repeated(values):
    once = values[(..., *(slice(None if step else 1) for step in values.strides))]
    return ops.broadcast_to(ops.array(once), values.shape)


def _shared(lay_out):
    return lambda values: ops.from_numpy(lay_out(values))


WRITABLE_FORMS = {
    "own": ops.array,
    "transposed": lambda values: ops.array(values.T).T,
    "reversed": lambda values: _flipped(ops.array(_flipped(values))),
    "shared": _shared(np.copy),
    "fortran": _shared(lambda values: values.copy("F")),
    "rolled": _shared(_rolled),
    "sliced": _shared(_sliced),
    "padded": _shared(_padded),
    "unaligned": _shared(_unaligned),
    "big-endian": _shared(lambda values: values.astype(values.dtype.newbyteorder(">"))),
    "mapped": _shared(_mapped),
}
ARRAY_FORMS = WRITABLE_FORMS | {"read-only": _shared(_read_only), "broadcast": _repeated}
FORMS = ARRAY_FORMS | {"numpy": np.copy, "list": np.ndarray.tolist}


class Held(NamedTuple):
    """An operand: NumPy is given its values, and `ops` the same in this form."""

    values: np.ndarray
    form: str = "own"

    def __repr__(self):
        shown = np.array2string(self.values, threshold=24, separator=", ")
        return f"<{self.form} {self.values.dtype} {self.values.shape} {shown}>"

    def make(self):
        return FORMS[self.form](self.values)


class Draw:
    """The choices of one example. They are uniform, since there are too few to start simple."""

    def __init__(self, random):
        self._random, self.rng = random, np.random.default_rng(random.getrandbits(64))

    def one_of(self, options):
        return self._random.choice([*options])

    def integer(self, least, most):
        return self._random.randint(least, most)

    def rarely(self, one_in=4):
        return self.integer(1, one_in) == one_in

    def order(self, items):
        return self._random.sample(items, len(items))

    def dtype(self):
        return self.one_of((*FLOATS, *DTYPES))

    def small_shape(self, least_rank=0):
        rank = max(self.one_of([2, 1, 3, 2, 3, 4, 0]), least_rank)
        return tuple(self.one_of([3, 2, 1, 5, 4, 1, 2, 9, 17, 3, 0]) for _ in range(rank))

    def shape(self, least_rank=0):
        return self.one_of(LARGE_SHAPES) if self.rarely() else self.small_shape(least_rank)

    def shape_within(self, shape):
        """One that broadcasts to `shape`."""
        if not self.rarely(2):
            return shape
        return tuple(1 if self.rarely(3) else n for n in shape[self.integer(0, len(shape)) // 2 :])

    def axis(self, rank):
        return self.one_of([rank, -rank - 1] if not rank or self.rarely(12) else range(-rank, rank))

    def axes(self, rank):
        if self.rarely(3):
            return self.axis(rank) if rank else None
        chosen = self.order(range(rank))[: rank - self.integer(0, rank)]
        return None if self.rarely() else tuple(at - rank * self.rarely() for at in chosen)

    def held(self, shape, dtype=None, values=any_values, forms=FORMS):
        form, made = self.one_of(forms), values(self.rng, shape, dtype or self.dtype())
        if form == "broadcast" and made.size:
            once = made[(..., *(slice(self.one_of([1, None])) for _ in shape))]
            made = np.broadcast_to(once, shape)
        # The type of a list of floats depends on the other operands.
        is_listable = made.size and made.ndim and made.dtype in ("bool", "int64")
        is_lost = (form == "list" and not is_listable) or (form == "broadcast" and not made.size)
        return Held(made, "own" if is_lost else form)

    def scalar(self):
        if self.rarely(3):
            return any_values(self.rng, (), self.dtype())[()]
        return self.one_of(_NUMBERS)
