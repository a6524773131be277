"""Arrays and numbers reach a kernel as people really hold them, or are refused by name."""

import contextlib
import enum
import fractions
import gc
import sys
import tracemalloc

import numpy as np
import pytest

from tests.allocations import traced_sizes
from weftline import jit

DTYPES = ["?", "i1", "i2", "i4", "i8", "q", "u1", "u2", "u4", "u8", "Q", "f4", "f8"]


@jit.kernel
def copy(source, target):
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]


@jit.kernel
def identity(x):
    return x


@jit.kernel
def first(x):
    return x[0]


class Tagged(np.ndarray):
    def __getitem__(self, index):
        raise NotImplementedError("a kernel reads the memory")


class Holder:
    def __init__(self, array):
        self.array = array

    def __engine_array__(self):
        return self.array


def unaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def field_of_records(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def swapped(array):
    return array.astype(array.dtype.newbyteorder())


LAYOUTS = {
    "plain": lambda a: a,
    "transposed": lambda a: a.T,
    "reversed": lambda a: a[::-1, ::-1],
    "reversed rows": lambda a: a[::-1],
    "stepped": lambda a: a[1::2, ::3],
    "one column": lambda a: a[:, 2:3],
    "one row": lambda a: a[2:3],
    "new axis": lambda a: a[:, 1, None],
    "no rows": lambda a: a[:0],
    "no columns": lambda a: a[:, :0],
    "fortran": np.asfortranarray,
    "unaligned": unaligned,
    "field of records": field_of_records,
    "other byte order": swapped,
    "other byte order, unaligned, transposed": lambda a: unaligned(swapped(a)).T,
    "explicit byte order": lambda a: a.view(a.dtype.newbyteorder().newbyteorder()),
    "subclass": lambda a: a.view(Tagged),
}


@pytest.mark.parametrize("dtype", ["i2", "f8"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read_and_written(layout, dtype):
    array = LAYOUTS[layout](np.arange(5 * 37, dtype=dtype).reshape(5, 37))
    plain, result = np.asarray(array), np.zeros(array.shape, dtype)
    copy(array, result)
    np.testing.assert_array_equal(result, plain)
    copy(result + 1, array)
    np.testing.assert_array_equal(plain, result + 1)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_keeps_its_type_and_value(dtype):
    array = np.array([-3, 0]).astype(dtype)
    for result in (first(array), first(swapped(array)), first(unaligned(array))):
        assert (result, result.dtype) == (array[0], array.dtype)
    result = identity(array[0])
    assert (result, result.dtype) == (array[0], array.dtype)


@pytest.mark.parametrize("shape", [(), (4,), (3, 1)])
def test_broadcast_arrays_are_read(shape):
    array, result = np.broadcast_to(np.random.default_rng(0).random(shape), (3, 4)), np.ones((3, 4))
    copy(array, result)
    np.testing.assert_array_equal(result, array)


@pytest.mark.parametrize("wrap", [np.asarray, Holder, lambda array: array.view(Tagged)])
def test_read_only_is_an_error_only_if_written(wrap):
    frozen, result = np.ones((2, 2)), np.zeros((2, 2))
    copy(result, wrap(frozen))
    frozen.flags.writeable = False
    copy(wrap(frozen), result)
    for call in (copy, copy.bind):
        with pytest.raises(ValueError, match=r"argument 'target' of kernel copy\(\) is read-only"):
            call(result + 1, wrap(frozen))
    assert not frozen.any()


def test_a_write_through_a_view_or_helper_counts_as_a_write():
    @jit.function
    def clear(row):
        row[0] = 0

    @jit.kernel
    def clear_either(x, y, which):
        clear((x if which else y)[0][1:])

    frozen = np.broadcast_to(np.ones(2), (2, 2))
    with pytest.raises(ValueError, match=r"'y' .* is read-only"):
        clear_either(np.ones((2, 2)), frozen, False)


def test_memory_mapped_files(tmp_path):
    values, path = np.arange(6.0).reshape(2, 3), tmp_path / "array"
    mapped = np.memmap(path, values.dtype, "w+", shape=values.shape)
    copy(values, mapped)
    mapped.flush()
    read_only, result = np.memmap(path, values.dtype, "r", shape=values.shape), np.zeros((2, 3))
    copy(read_only, result)
    np.testing.assert_array_equal(result, values)
    with pytest.raises(ValueError, match="read-only"):
        copy(values, read_only)


def test_an_array_of_rank_zero():
    @jit.kernel
    def increment(x):
        x[()] += 1
        return x.size

    array = np.array(1.5)
    assert (increment(array), array) == (1, 2.5)


def test_an_empty_array_has_its_shape_and_no_element():
    @jit.kernel
    def measure(x):
        return x.shape[0], x.shape[1], x.size

    assert measure(np.empty((0, 3))) == (0, 3, 0)
    with pytest.raises(IndexError, match="with size 0"):
        first(np.empty(0))


def test_more_than_2_to_the_31_elements():
    @jit.kernel
    def mark(x, at):
        x[at] = 7
        return len(x), x[at - len(x)], x[at:][0]

    @jit.kernel
    def corner(x):
        return x.size, x[x.shape[0] - 1, -1]

    length = 2**31 + 10
    pages = np.zeros(length, np.uint8)  # Only the page that is touched takes memory.
    assert mark(pages, length - 2) == (length, 7, 7)
    assert pages[-3:].tolist() == [0, 7, 0]
    assert corner(pages[:-1].reshape(-1, 1)) == (length - 1, 7)
    assert corner(np.broadcast_to(np.arange(3), (2**40, 3))) == (3 * 2**40, 2)


def test_an_output_that_overlaps_an_input_acts_as_in_python():
    compiled, interpreted = np.arange(100.0)[None], np.arange(100.0)[None]
    copy(compiled[:, :-1], compiled[:, 1:])
    copy.__wrapped__(interpreted[:, :-1], interpreted[:, 1:])
    np.testing.assert_array_equal(compiled, interpreted)


# Numbers


class Level(enum.IntEnum):
    HIGH = 3


class Metres(float):
    pass


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        *((x, x) for x in (True, False, None, 0, -(2**63), 2**63 - 1, -0.0, float("nan"))),
        (2**63, np.uint64(2**63)),
        (2**64 - 1, np.uint64(2**64 - 1)),
        (Level.HIGH, 3),
        (Metres(1.5), 1.5),
    ],
)
def test_python_values_keep_their_type_and_value(given, expected):
    assert repr(identity(given)) == repr(identity.bind(given)()) == repr(expected)


@pytest.mark.parametrize("huge", [2**64, -(2**63) - 1, 10**5000], ids=["above", "below", "far"])
def test_an_integer_past_64_bits_is_refused(huge):
    with pytest.raises(OverflowError, match=r"'x' of kernel identity\(\) does not fit in 64 bits"):
        identity(huge)


# Keywords and defaults


@jit.kernel
def digits(a, /, b, c=3, *, d=4):
    return 1000 * a + 100 * b + 10 * c + d


def test_keywords_and_defaults():
    assert digits(1, 2) == digits(1, d=4, b=2) == digits.bind(1, 2, c=3)() == 1234
    assert digits(5, 6, 7, d=8) == 5678
    assert "define" in digits.inspect(1, b=2).llvm


def test_a_parameter_may_be_called_self():
    @jit.kernel
    def same(self):
        return self

    assert same(self=1) == same.bind(self=1)() == 1


@pytest.mark.parametrize(
    ("args", "kwargs", "words"),
    [
        ((1,), {}, "missing .*'b'"),
        ((1, 2, 3, 4), {}, "too many positional"),
        ((1, 2), {"b": 2}, "multiple values .*'b'"),
        ((1, 2), {"e": 2}, "unexpected keyword .*'e'"),
        ((), {"a": 1, "b": 2}, "'a'"),
    ],
)
def test_a_call_that_python_would_refuse_is_refused(args, kwargs, words):
    for call in (digits, digits.bind):
        with pytest.raises(TypeError, match=rf"kernel digits\(\): .*{words}"):
            call(*args, **kwargs)


# Other objects


def test_an_object_stands_for_the_array_that_it_gives_at_the_call():
    holder = Holder(np.array([1.0]))
    bound = first.bind(holder)
    holder.array = np.array([2], np.int8).view(Tagged)
    assert (first(holder), bound()) == (2, 1.0)


def test_a_faulty_engine_array_is_reported():
    class Failing:
        def __engine_array__(self):
            raise LookupError("on another device")

    with pytest.raises(TypeError, match=r"Holder.__engine_array__\(\) must return .*, not list"):
        first(Holder([1]))
    with pytest.raises(LookupError, match="on another device"):
        first(Failing())


UNSUPPORTED = ["f2", "c8", "c16", "O", "S1", "U1", "V8", "M8[s]", "m8[s]", "i4,i4", "i1,"]


@pytest.mark.parametrize("dtype", [*UNSUPPORTED, ("i4", [("low", "i2"), ("high", "i2")])], ids=str)
def test_an_unsupported_dtype_is_named(dtype):
    array = np.zeros(2, dtype)
    with pytest.raises(TypeError, match="kernels take bool") as caught:
        first(array)
    assert f"argument 'x' of kernel first() has dtype {array.dtype};" in str(caught.value)


@pytest.mark.parametrize(
    "scalar",
    [np.float16(1), np.complex64(1), np.str_("a"), np.bytes_(b"a"), np.timedelta64(1, "s")],
    ids=repr,
)
def test_an_unsupported_scalar_is_named(scalar):
    with pytest.raises(TypeError, match="kernels take bool") as caught:
        identity(scalar)
    assert f"has dtype {scalar.dtype};" in str(caught.value)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ([[1.0]], "not list; convert it with np.asarray"),
        ((1.0,), "not tuple; convert it with np.asarray"),
        ("text", "not str"),
        (b"bytes", "not bytes"),
        (1j, "not complex"),
        (fractions.Fraction(1), "not Fraction"),
        (np.ma.array([1.0], mask=True), "is a masked array"),
    ],
)
def test_anything_else_is_refused_by_name(value, words):
    with pytest.raises(TypeError, match=rf"argument 'x' of kernel first\(\) .*{words}"):
        first(value)


def test_no_path_through_a_call_leaks():
    array, frozen, number = np.ones((2, 2)), np.broadcast_to(1.0, (2, 2)), float("1.5")
    holder, refused, empty = Holder(array), [], np.empty(0)
    calls = [
        lambda: copy(array, array),
        lambda: copy(target=array, source=holder),
        lambda: copy.bind(holder, array)(),
        lambda: copy(array, frozen),
        lambda: copy(array, refused),
        lambda: copy(array),
        lambda: identity(number),
        lambda: identity(np.float32(1)),
        lambda: identity(2**64),
        lambda: first(empty),
    ]

    clear_attribute_cache = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache

    def measure(repeats):
        for call in calls * repeats:
            with contextlib.suppress(TypeError, ValueError, OverflowError, IndexError):
                call()
        gc.collect()
        clear_attribute_cache()
        variant = copy.bind(array, array)._variant
        watched = (array, frozen, number, holder, refused, empty, copy, identity, variant)
        sizes = traced_sizes()
        return [*map(sys.getrefcount, watched)], len(sizes), sum(sizes)

    tracemalloc.start()
    try:
        measure(1)
        counts, blocks, memory = zip(measure(100), measure(500), measure(500), strict=True)
    finally:
        tracemalloc.stop()
    assert counts[0] == counts[1] == counts[2]
    assert blocks[2] - blocks[0] < 100
    # A leak shows in both spans. A table older than the tracing shows once, if it is rebuilt.
    assert min(memory[1] - memory[0], memory[2] - memory[1]) < 500 * 16


def test_the_first_variant_of_a_kernel_of_one_argument_takes_no_other_kind():
    @jit.kernel
    def double(x):
        for i in range(x.shape[0]):
            x[i] *= 2

    dense, wide, spaced = np.ones(4, "f4"), np.ones(4, "i8"), np.ones(4, "f4")
    for x in [dense, wide, spaced[::2]] * 2:
        double(x)
    assert [x.tolist() for x in (dense, wide, spaced)] == [[4] * 4, [4] * 4, [4, 1, 4, 1]]
    dense.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        double(dense)
