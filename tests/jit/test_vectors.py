"""Explicit vectors: their arithmetic, and loads and stores of their first lanes."""

import ctypes
import math
import mmap
import types

import numpy as np
import pytest

from weftline import jit
from weftline.jit import backend
from weftline.jit.lower import partial
from weftline.jit.lowlevel import (
    bitcast,
    f32,
    fixed_kernel,
    i32,
    load_first,
    load_vector,
    pointer_to,
    select,
    splat,
    store_first,
    store_vector,
)


@pytest.mark.parametrize(("dtype", "lanes"), [("f4", 8), ("f8", 3), ("i2", 16), ("u1", 64)])
def test_vectors_work_lane_by_lane(dtype, lanes):
    @jit.kernel
    def compute(x, y, out):
        a, b = load_vector(pointer_to(x), lanes), load_vector(pointer_to(y), lanes)
        store_vector(pointer_to(out[0]), a * b + 1 - a)
        store_vector(pointer_to(out[1]), select(a < b, a, b))
        store_vector(pointer_to(out[2]), -splat(x[1], lanes))
        return a.min(), a.max(), a.sum(), a[2], (a > b).any(), (a >= b).all(), (a == a).all()

    x, y = np.random.default_rng(0).integers(-100, 100, (2, lanes + 1)).astype(dtype)[:, 1:]
    out = np.zeros((3, lanes), dtype)
    across = x.min(), x.max(), x.sum(dtype=dtype), x[2], (x > y).any(), (x >= y).all(), True
    assert compute(x, y, out) == across
    np.testing.assert_array_equal(out, [x * y + 1 - x, np.minimum(x, y), -x[[1] * lanes]])


def test_vector_bits_conversions_and_shuffles():
    @jit.kernel
    def compute(x, out):
        a = load_vector(pointer_to(x), 4)
        store_vector(pointer_to(out[0]), ((a << 2) | (a >> 1)) ^ (~a & 5))
        store_vector(pointer_to(out[1]), (a.astype(f32) / 2).astype(i32))
        store_vector(pointer_to(out[2]), a.shuffle(-a, (3, 4, 0, 7)))
        store_vector(pointer_to(out[3]), bitcast(i32, a.astype(f32)))

    x, out = np.array([1, -7, 20, 5], np.int32), np.zeros((4, 4), np.int32)
    compute(x, out)
    bits = ((x << 2) | (x >> 1)) ^ (~x & 5)
    expected = [bits, [0, -3, 10, 2], [5, -1, 1, -5], x.astype("f4").view("i4")]
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("lanes", [1, 8, 64, 128])
def test_first_gives_the_first_true_lane_or_their_number(lanes):
    @jit.kernel
    def first_positive(x):
        return (load_vector(pointer_to(x), lanes) > 0).first()

    found = [first_positive((np.arange(lanes) >= at).astype(np.int8)) for at in range(lanes + 1)]
    assert found == [*range(lanes + 1)]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_exp_min_and_max_give_each_lane_the_bits_of_a_scalar(dtype):
    @jit.kernel
    def compute(x, by_vector, by_scalar):
        a = load_vector(pointer_to(x), 8)
        store_vector(pointer_to(by_vector), math.exp(min(max(a, -90.0), a * a)))
        for i in range(8):
            by_scalar[i] = math.exp(min(max(x[i], -90.0), x[i] * x[i]))

    x = np.array([0, 0.5, -3.5, 20, 1000, -1000, np.inf, np.nan], dtype)
    by_vector, by_scalar = np.zeros((2, 8), dtype)
    compute(x, by_vector, by_scalar)
    np.testing.assert_array_equal(by_vector, by_scalar)
    np.testing.assert_allclose(by_vector[:4], np.exp([0, 0.25, -3.5, 20]), rtol=1e-6)


@pytest.fixture(params=["+avx512bw", "+avx2", ""])
def any_processor(request, monkeypatch):
    """Each way to lower a part of a vector. LLVM can compile them all for any processor."""
    host = backend.host()._replace(features=request.param)
    monkeypatch.setattr(partial, "backend", types.SimpleNamespace(host=lambda: host))


def before_a_guard_page(values):
    """A copy that ends where any access is a crash."""
    memory = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(memory[mmap.PAGESIZE :].ctypes.data)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[mmap.PAGESIZE - values.nbytes : mmap.PAGESIZE].view(values.dtype)
    copy[:] = values
    return copy


@pytest.mark.parametrize(
    ("dtype", "lanes"), [("f4", 16), ("f8", 3), ("i8", 1), ("i2", 32), ("u1", 128), ("?", 64)]
)
def test_the_first_lanes_touch_no_other_memory(any_processor, dtype, lanes):
    def move(source, count, loaded, target):
        vector = load_first(pointer_to(source), count, load_vector(pointer_to(loaded), lanes))
        store_vector(pointer_to(loaded), vector)
        store_first(pointer_to(target), count, vector)

    kernel = fixed_kernel(move, vectorise=False)
    for count in [-(2**63), -(2**32), -1, *range(lanes + 2), 2**32, 2**63 - 1]:
        present = min(max(count, 0), lanes)
        values = (np.arange(present) % 3 * 7).astype(dtype)
        source, target = before_a_guard_page(values), before_a_guard_page(np.ones(present, dtype))
        loaded = np.ones(lanes, dtype)
        kernel(source, count, loaded, target)
        assert [*loaded] == [*values, *[1] * (lanes - present)]
        assert [*target] == [*values]


def test_the_first_lanes_count_as_a_read_and_a_write():
    @jit.kernel
    def move(x, y):
        store_first(pointer_to(y), 2, load_first(pointer_to(x), 2, splat(f32(0), 4)))

    x, y = np.zeros((2, 4), "f4")
    variant = move.bind(x, y)._variant
    assert (variant.reads, variant.writes) == ({0}, {1})
    with pytest.raises(jit.CompileError, match=r"_first\(\), which a GPU kernel lacks"):
        move.inspect(x, y, target="sm_80")
