"""Every declared operator gives NumPy's result, or NumPy's kind of error."""

import itertools
import math
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

from tests.ops.operands import (
    DTYPES,
    EFFORT,
    FLOATS,
    SIGNED,
    UNSIGNED,
    WRITABLE_FORMS,
    Held,
    any_values,
    edge_values,
    for_examples,
    nearly_constant,
    rare_edges,
    small_values,
)
from tests.ops.reference import (
    check,
    expected_of,
    nearly_equal,
    numpy_dot,
    same_bits,
    same_numbers,
    within_4_ulp,
)
from weftline import ops
from weftline.ops import declaration


class Case(NamedTuple):
    arguments: Callable  # From a `Draw` to the arguments and the keywords.
    reference: Callable
    compare: Callable = same_bits
    examples: int = 4
    takes_out: bool = True


def elementwise(reference, compare=same_bits, arity=None):
    arity = arity or reference.nin

    def arguments(draw):
        shape, dtype = draw.shape(), draw.dtype()
        operands = [draw.held(shape, dtype)]
        for _ in range(arity - 1):
            other = draw.held(draw.shape_within(shape), None if draw.rarely(2) else dtype)
            operands.append(draw.scalar() if draw.rarely() else other)
        return draw.order(operands), {}

    def without_float16(*operands, **out):
        if np.asarray(reference(*operands)).dtype == np.float16:
            operands = [np.asarray(each, np.float32) for each in operands]
        return reference(*operands, **out)

    without_float16.nin = arity
    return Case(arguments, without_float16, compare, examples=arity)


def with_out(reference):
    """For a NumPy function that has no `out`, or that casts to it by other rules than a ufunc."""

    def call(*args, out=None, **kwargs):
        result = np.asarray(reference(*args, **kwargs))
        if out is None:
            return result
        np.copyto(out, result, "same_kind")
        return out

    return call


def as_float(x):
    return np.asarray(x, np.result_type(x, np.float32))


def sigmoid(x):
    x = as_float(x)
    return np.where(x < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x)))


def where(condition, x, y):
    """NumPy's own lets a Python integer wrap, which none of its ufuncs does."""
    if all(type(each) in (bool, int, float) for each in (x, y)):
        x, y = (np.float32(each) if type(each) is float else each for each in (x, y))
    dtype = np.result_type(x, y)
    return np.where(condition, *(np.asarray(each, dtype) for each in (x, y)))


def clip(a, low, high, **out):
    """A Python number becomes an array: a float of the type of its sum with the bounds."""
    has_array = any(isinstance(bound, np.ndarray | np.generic) for bound in (low, high))
    if type(a) is float:
        a = np.asarray(a, np.result_type(a, low, high) if has_array else np.float32)
    elif np.asarray(a).dtype == object:
        raise OverflowError
    return np.clip(a, low, high, **out)


def logical(ufunc):
    """NumPy's own refuses a Python integer beyond 64 bits, though its truth is plain."""

    def call(*operands, **out):
        return ufunc(*(bool(x) if type(x) is int else x for x in operands), **out)

    return elementwise(call, arity=ufunc.nin)


def log_softmax(x, axis=-1):
    x = as_float(x)
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax(x, axis=-1):
    return np.exp(log_softmax(x, axis))


def reduction(reference, values=rare_edges, compare=nearly_equal, one_axis=False, **choices):
    def arguments(draw):
        shape = draw.shape()
        axis = draw.axes(len(shape))
        if one_axis and isinstance(axis, tuple):
            axis = axis[0] if axis else None
        options = {"axis": axis, "keepdims": draw.rarely(3)}
        options |= {name: draw.one_of(each) for name, each in choices.items() if draw.rarely()}
        return [draw.held(shape, values=values)], options

    return Case(arguments, with_out(reference), compare)


def along_one_axis(reference, dtypes=DTYPES, may_flatten=False):
    def arguments(draw):
        shape = draw.shape(least_rank=1)
        axis = None if may_flatten and draw.rarely() else draw.axis(len(shape))
        return [draw.held(shape, draw.one_of(dtypes), rare_edges)], {"axis": axis}

    return Case(arguments, with_out(reference), nearly_equal)


def summable(rng, shape, dtype):
    """Large integers are left out, since they would cancel as floats."""
    return (rare_edges if dtype in FLOATS else small_values)(rng, shape, dtype)


def copy_arguments(draw):
    return [draw.held(draw.shape())], {}


def astype_arguments(draw):
    source, target = draw.dtype(), draw.dtype()
    held = draw.held(draw.shape(), source)
    if source in FLOATS and target in SIGNED + UNSIGNED:  # Out of range is unspecified.
        held = draw.held(
            held.values.shape, source, lambda *args: np.asarray(abs(small_values(*args)))
        )
    return [held, target], {}


def round_arguments(draw):
    dtype = draw.one_of((*FLOATS, *FLOATS, "int64", "uint8"))
    values = any_values if dtype in FLOATS else small_values  # Out of range is unspecified.
    return [draw.held(draw.shape(), dtype, values), draw.one_of([0, 1, 3, -1, -2, 400])], {}


def reshape_arguments(draw):
    shape = draw.small_shape()
    lengths = draw.order(shape) if draw.rarely() else [*shape]
    for _ in range(draw.integer(0, 2)):
        at = draw.integer(0, len(lengths))
        joined = math.prod(lengths[at : at + 2])
        lengths[at : at + 2] = [2, joined // 2] if draw.rarely() else [joined]
    if lengths and draw.rarely():
        lengths[draw.integer(0, len(lengths) - 1)] = -1
    return [draw.held(shape, "float32"), draw.one_of([tuple, list])(lengths)], {}


def transpose_arguments(draw):
    shape = draw.small_shape()
    axes = draw.axes(len(shape)) if draw.rarely() else draw.order(range(-len(shape), 0))
    return [draw.held(shape, "float32"), axes], {}


def broadcast_arguments(draw):
    shape = draw.small_shape()
    source = draw.small_shape() if draw.rarely() else draw.shape_within(shape)
    return [draw.held(source, "float32"), shape], {}


def expand_arguments(draw):
    shape = draw.small_shape()
    axes = tuple(draw.axis(len(shape) + 2) for _ in range(2))
    return [draw.held(shape, "float32"), axes if draw.rarely(2) else axes[0]], {}


def squeeze_arguments(draw):
    shape = draw.shape_within(draw.small_shape())
    return [draw.held(shape, "float32"), draw.axes(len(shape))], {}


def take_arguments(draw):
    shape = draw.shape()
    axis = None if draw.rarely() or not shape else draw.integer(-len(shape), len(shape) - 1)
    length = math.prod(shape) if axis is None else shape[axis]
    picked = draw.small_shape()[:2] if math.prod(shape) < 2000 * length else (3,)
    # With nothing to copy, NumPy does not look at the indices, and `ops` does.
    reach = length + (0 not in shape and draw.rarely(6))
    picked = picked if length else (0,)

    def indices(rng, shape, dtype):
        least = 0 if dtype in UNSIGNED else -reach
        return np.asarray(rng.integers(least, max(reach, 1), shape)).astype(dtype)

    dtype = draw.one_of(["int64", "int64", "int32", "int8", "uint8"])
    return [draw.held(shape), draw.held(picked, dtype, indices)], {"axis": axis}


def joining(changes_length):
    def arguments(draw):
        shape, dtype = draw.shape(least_rank=changes_length), draw.dtype()
        axis, parts = draw.axis(len(shape) + (not changes_length)), []
        for _ in range(draw.one_of([2, 3, 1, 6])):
            own = [*shape]
            if changes_length and -len(shape) <= axis < len(shape) and draw.rarely(2):
                own[axis] = draw.integer(0, 3)
            parts.append(draw.held(tuple(own), None if draw.rarely(6) else dtype))
        return [parts], {"axis": None if changes_length and draw.rarely(8) else axis}

    return arguments


def product_operands(draw, left, right):
    dtype = draw.dtype()
    other = draw.dtype() if draw.rarely() else dtype
    return [draw.held(left, dtype, small_values), draw.held(right, other, small_values)]


def dot_arguments(draw):
    left, right = draw.small_shape()[:3], [*draw.small_shape()[:3]]
    if left and right and not draw.rarely(8):
        right[-min(len(right), 2)] = left[-1]
    return product_operands(draw, left, tuple(right)), {}


def matmul_arguments(draw):
    *batch, rows, inner = draw.small_shape(least_rank=2)
    left = (inner,) if draw.rarely() else (*draw.shape_within(tuple(batch)), rows, inner)
    inner += draw.rarely(10)
    right = (inner,) if draw.rarely() else (*draw.shape_within(tuple(batch)), inner, 4)
    return product_operands(draw, left, right), {}


def tensordot_arguments(draw):
    left = draw.small_shape()[:3]
    summed = draw.order(range(len(left)))[: draw.integer(0, len(left))]
    right = (2, *(left[at] for at in summed))
    axes = (summed, [*range(1, len(right))]) if not draw.rarely() else draw.integer(0, len(left))
    return product_operands(draw, left, right), {"axes": axes}


def like(reference, *rest):
    def arguments(draw):
        options = {"dtype": draw.dtype()} if draw.rarely(2) else {}
        return [draw.held(draw.shape()), *rest], options

    return Case(arguments, reference, examples=3, takes_out=False)


def created(reference, positional, compare=same_bits, dtypes=DTYPES):
    def arguments(draw):
        return positional(draw), {"dtype": draw.one_of(dtypes)}

    return Case(arguments, reference, compare, examples=3, takes_out=False)


def bounds(draw):
    return [draw.integer(-5, 5), draw.one_of([40, -40, 0, 5000]), draw.one_of([1, 3, -2, 7])]


def any_contents(got, expected, exact):
    pass


EXACT = """
    add subtract multiply divide floor_divide mod negative positive abs square sqrt floor ceil rint
    isnan isinf isfinite equal not_equal less less_equal greater greater_equal
    bitwise_and bitwise_or bitwise_xor invert left_shift right_shift sign
"""
ROUNDED = "power exp expm1 log log1p sin cos tan tanh"
LOGICAL = "logical_and logical_or logical_xor logical_not"

ELEMENTWISE = {
    **{name: elementwise(getattr(np, name)) for name in EXACT.split()},
    **{name: elementwise(getattr(np, name), within_4_ulp) for name in ROUNDED.split()},
    **{name: logical(getattr(np, name)) for name in LOGICAL.split()},
    "maximum": elementwise(np.maximum, same_numbers),
    "minimum": elementwise(np.minimum, same_numbers),
    "clip": elementwise(clip, same_numbers, arity=3),
    "where": elementwise(with_out(where), arity=3),
    "relu": elementwise(with_out(lambda x: np.maximum(x, x.dtype.type(0))), same_numbers, arity=1),
    "sigmoid": elementwise(with_out(sigmoid), within_4_ulp, arity=1),
}
CASES = ELEMENTWISE | {
    "sum": reduction(np.sum),
    "prod": reduction(np.prod, nearly_constant),
    "mean": reduction(np.mean, summable, dtype=FLOATS),
    "var": reduction(np.var, summable, ddof=[1]),
    "std": reduction(np.std, summable, ddof=[1]),
    "max": reduction(np.max, compare=same_numbers),
    "min": reduction(np.min, compare=same_numbers),
    "argmax": reduction(np.argmax, one_axis=True),
    "argmin": reduction(np.argmin, one_axis=True),
    "any": reduction(np.any, nearly_constant),
    "all": reduction(np.all, nearly_constant),
    "cumsum": along_one_axis(np.cumsum, may_flatten=True),
    "softmax": along_one_axis(softmax, FLOATS),
    "log_softmax": along_one_axis(log_softmax, FLOATS),
    "round": Case(round_arguments, with_out(np.round), examples=12),
    "copy": Case(copy_arguments, with_out(np.copy)),
    "astype": Case(astype_arguments, with_out(np.ndarray.astype), examples=10),
    "reshape": Case(reshape_arguments, with_out(np.reshape), examples=100),
    "ravel": Case(copy_arguments, with_out(np.ravel)),
    "transpose": Case(transpose_arguments, with_out(np.transpose), examples=30),
    "broadcast_to": Case(broadcast_arguments, with_out(np.broadcast_to), examples=30),
    "expand_dims": Case(expand_arguments, with_out(np.expand_dims), examples=30),
    "squeeze": Case(squeeze_arguments, with_out(np.squeeze), examples=30),
    "take": Case(take_arguments, with_out(np.take), examples=8),
    "concatenate": Case(joining(changes_length=True), with_out(np.concatenate)),
    "stack": Case(joining(changes_length=False), with_out(np.stack)),
    "dot": Case(dot_arguments, with_out(numpy_dot), same_numbers),
    "matmul": Case(matmul_arguments, with_out(np.matmul), same_numbers),
    "tensordot": Case(tensordot_arguments, with_out(np.tensordot), same_numbers),
    "empty": created(np.empty, lambda draw: [draw.shape()], any_contents),
    "zeros": created(np.zeros, lambda draw: [draw.shape()]),
    "ones": created(np.ones, lambda draw: [draw.shape()]),
    "full": created(np.full, lambda draw: [draw.shape(), draw.one_of([7, 2.5, True, -0.0])]),
    "eye": created(np.eye, lambda draw: [draw.integer(0, 70) for _ in range(3)]),
    "arange": created(np.arange, bounds, dtypes=FLOATS + SIGNED[:3]),
    "linspace": created(
        np.linspace, lambda draw: [*bounds(draw)[:2], 2 ** draw.integer(0, 12) + 1], dtypes=FLOATS
    ),
    "empty_like": like(np.empty_like)._replace(compare=any_contents),
    "zeros_like": like(np.zeros_like),
    "ones_like": like(np.ones_like),
    "full_like": like(np.full_like, 7),
}


def test_every_declared_operator_has_a_case():
    """NumPy's random numbers are other numbers, so those are tested by their statistics."""
    declared = {name for name in declaration.operators if not name.startswith("random.")}
    assert declared - CASES.keys() == set()


@pytest.mark.parametrize("name", CASES)
def test_an_operator_agrees_with_numpy(name):
    case, ours = CASES[name], getattr(ops, name)

    @for_examples(name, case.examples)
    def _(draw):
        args, kwargs = case.arguments(draw)
        expected = expected_of(case.reference, *args, **kwargs)
        if case.takes_out and expected is not None and draw.rarely():
            casts = case.compare in (same_bits, same_numbers) and name in ELEMENTWISE
            dtype = draw.dtype() if casts and draw.rarely(2) else expected.dtype
            kwargs["out"] = draw.held(expected.shape, dtype, any_values, WRITABLE_FORMS)
        check(ours, case.reference, *args, compare=case.compare, **kwargs)


@pytest.mark.parametrize("name", ELEMENTWISE)
@pytest.mark.thorough
def test_an_elementwise_operator_agrees_on_all_combinations_of_edge_values(name):
    case, turn = ELEMENTWISE[name], zlib.crc32(name.encode())
    dtypes = [FLOATS[turn % 2], SIGNED[turn // 2 % 4], (*UNSIGNED, "bool")[turn // 8 % 5]]
    for dtype in dtypes if EFFORT == 1 else DTYPES:
        columns = zip(
            *itertools.product(edge_values(dtype), repeat=case.reference.nin), strict=True
        )
        operands = [Held(np.array(column)) for column in columns]
        check(getattr(ops, name), case.reference, *operands, compare=case.compare)


@pytest.mark.parametrize("dtype", ["uint8", "int64", "uint64", "float32", "bool"])
@pytest.mark.parametrize("name", ["add", "less"])
def test_python_numbers_of_any_size_are_weakly_typed(name, dtype):
    edges = [sign * 2**bits + step for bits in (8, 63, 64) for sign in (1, -1) for step in (-1, 0)]
    for number in [True, 1, -1, 0.1, math.nan, 1e300, 10**400, *edges]:
        check(getattr(ops, name), getattr(np, name), Held(edge_values(dtype)), number)


@pytest.mark.parametrize("name", ["equal", "less", "greater_equal"])
def test_signed_and_unsigned_64_bit_integers_compare_exactly(name):
    signed, unsigned = np.meshgrid(edge_values("int64"), edge_values("uint64"))
    check(getattr(ops, name), getattr(np, name), Held(signed), Held(unsigned))


def test_python_numbers_alone_take_the_default_types():
    assert (ops.add(1, 2).dtype, ops.add(1, 2).item()) == (np.int64, 3)
    assert (ops.add(1, 0.5).dtype, ops.add(1, 0.5).item()) == (np.float32, 1.5)
    assert ops.where(ops.array([True]), 1.0, 0).dtype == np.float32


def test_a_list_of_floats_is_not_rounded_beside_a_float64_array():
    x = ops.array(np.array([0.1]))
    assert (x + [0.1]).tolist() == [0.2]  # noqa: RUF005
    assert (x == [0.1]).tolist() == [True]


@pytest.mark.parametrize("dtype", ["int8", "bool", "float64"])
@pytest.mark.parametrize("name", ["sum", "cumsum"])
def test_a_sum_is_made_in_the_dtype_that_is_asked_for(name, dtype):
    values = Held(np.arange(-100, 900, dtype="int16"))
    check(getattr(ops, name), getattr(np, name), values, dtype=dtype)


def test_a_python_integer_to_be_clipped_need_not_fit_the_type_of_the_bounds():
    check(ops.clip, np.clip, 300, Held(np.int8([0, 1])), Held(np.int8([5, 6])))


def test_a_python_number_to_be_clipped_loses_nothing_beside_wide_bounds():
    for number, dtype in [(0.1, "float64"), (2**63, "uint64")]:
        check(ops.clip, np.clip, number, Held(np.zeros(2, dtype)), Held(np.ones(2, dtype)))


def test_the_other_spellings_name_the_same_operators():
    spelled = (ops.broadcast_add, ops.broadcast_sub, ops.broadcast_mul, ops.broadcast_div)
    assert spelled == (ops.add, ops.subtract, ops.multiply, ops.divide)


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
@pytest.mark.parametrize("shape", [(128, 2), (1003, 10), (2, 143, 31)])
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_the_first_extreme_of_narrow_columns_is_found_among_ties_and_nan(name, shape, dtype):
    generator = np.random.default_rng(0)
    for rarity in (2, 50, 1000):
        signs = (generator.integers(rarity, size=shape) == 0) * generator.choice([-1, 1], shape)
        values = signs.astype(dtype)
        values[..., -1, 0] = 1  # In the rows that are left over.
        if dtype == "float32":
            values[..., 1::2][signs[..., 1::2] < 0] = np.nan
        found = getattr(ops, name)(ops.array(values), -2)
        assert found.tolist() == getattr(np, name)(values, -2).tolist()
