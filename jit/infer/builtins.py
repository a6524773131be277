"""The typing of Python's builtins, of casts, of `jit.local`, and of an array's attributes."""

import contextlib
import functools
import math
from collections.abc import Callable

import numpy as np

from weftline.jit import markers
from weftline.jit import types as t
from weftline.jit.errors import Refusal
from weftline.jit.infer import conversions as c
from weftline.jit.infer import operators, places
from weftline.jit.infer.program import Site
from weftline.jit.infer.promotion import join_lanes
from weftline.jit.layout import type_of
from weftline.jit.tree import Apply, Const, Expr, integer, may_change_memory

Rule = Callable[..., Expr]
"""Takes the site and the call's arguments. Its signature is the one that callers must match."""

MAX_LOCAL_BYTES = 64 * 1024


def cast(target: t.Scalar, value: Expr) -> Expr:
    """`np.float32(x)`, `int(x)` and their kin. Integers wrap."""
    if target.kind == "f" and isinstance(value, Const) and isinstance(value.value, str):
        with contextlib.suppress(ValueError):  # As in `float("inf")`.
            value = c.constant(float(value.value))
    if c.scalar(value) == t.PY_INT and isinstance(value, Const) and not c.fits(value.value, target):
        return Apply(target, "cast", (value,))
    return c.convert(value, target)


def array_attribute(array: Expr, name: str) -> Expr:
    type_ = array.type
    assert isinstance(type_, t.Array)

    def extents(held: Expr) -> list[Expr]:
        return [places.extent(held, axis) for axis in range(type_.ndim)]

    def size(held: Expr) -> Expr:
        product: Expr = integer(1)
        for length in extents(held):
            product = Apply(t.PY_INT, "mul", (product, length))
        return product

    match name:
        case "shape":
            return c.once(array, lambda held: c.make_tuple(extents(held)))
        case "size":
            return c.once(array, size)
        case "ndim":
            return c.once(array, lambda _: integer(type_.ndim))
        case "dtype":
            return _type_instead_of(array, type_.element.dtype)
    hint = "; loop over the elements, or do that outside the kernel" * hasattr(np.ndarray, name)
    raise Refusal(f"arrays have .shape, .size, .ndim and .dtype here, but no .{name}{hint}")


def _len(site: Site, value: Expr, /) -> Expr:
    if isinstance(value.type, t.Tuple):
        length = len(value.type.items)
        return c.once(value, lambda _: integer(length))
    if isinstance(value.type, t.Array) and value.type.ndim > 0:
        return c.once(value, lambda held: places.extent(held, 0))
    raise Refusal(f"{c.describe(value)} has no len()")


def _extreme(operation: str, site: Site, first: Expr, /, *rest: Expr) -> Expr:
    def better(best: Expr, candidate: Expr) -> Expr:
        c.lane(best), c.lane(candidate)
        common = join_lanes([best, candidate])
        return Apply(common, operation, (c.convert(best, common), c.convert(candidate, common)))

    if rest:
        return functools.reduce(better, rest, first)
    if isinstance(first.type, t.Tuple) and first.type.items:
        return c.once(first, lambda held: functools.reduce(better, c.items(held)))
    raise Refusal(f"{operation}() takes several numbers or a tuple, got {c.describe(first)}")


def _abs(site: Site, value: Expr, /) -> Expr:
    return operators.unary("abs", value)


def _pow(site: Site, base: Expr, exponent: Expr, /) -> Expr:
    return operators.binary(site, "pow", base, exponent)


def _divmod(site: Site, a: Expr, b: Expr, /) -> Expr:
    def both(held: list[Expr]) -> Expr:
        return c.make_tuple([operators.binary(site, name, *held) for name in ("floordiv", "mod")])

    return c.each_once([a, b], both)


def rounded(intrinsic: str, site: Site, value: Expr, /) -> Expr:
    """A whole number of the same type."""
    is_float = c.lane(value).kind == "f"
    return Apply(value.type, "intrinsic", (value,), intrinsic) if is_float else value


def to_integer(intrinsic: str, site: Site, value: Expr, /) -> Expr:
    return c.convert(rounded(intrinsic, site, value), t.PY_INT)


def _type(site: Site, value: Expr, /) -> Expr:
    scalar = c.scalar(value)
    return _type_instead_of(value, scalar.python_type if scalar.weak else scalar.dtype.type)


def _type_instead_of(value: Expr, spelling: object) -> Expr:
    """A type exists only while compiling, so the value that it was asked of is never evaluated."""
    if may_change_memory([value]):
        raise Refusal("assign this value to a name before asking for its type")
    return c.constant(spelling)


def _local(site: Site, shape: Expr, dtype: Expr | None = None) -> Expr:
    lengths = c.static(shape, "the shape of a local array")
    lengths = lengths if isinstance(lengths, tuple) else (lengths,)
    if not all(type(length) is int and length >= 0 for length in lengths):
        raise Refusal(f"{lengths} is not a shape")
    spelled = c.static(dtype, "the dtype of a local array") if dtype else np.float64
    if isinstance(spelled, str) and spelled in np.sctypeDict:
        spelled = np.dtype(spelled)
    element = type_of(spelled)
    if not isinstance(element, t.Scalar):
        raise Refusal(f"a local array holds {t.SUPPORTED_DTYPES}, not {element}")
    if math.prod(max(1, length) for length in lengths) * element.size > MAX_LOCAL_BYTES:
        raise Refusal(f"a local array is on the stack and holds at most {MAX_LOCAL_BYTES} bytes")
    array = t.Array(t.Scalar(element.kind, element.size), len(lengths), dense=bool(lengths))
    return Apply(array, "local", (), (lengths, site.location))


def loop_only(site: Site, *bounds: Expr) -> Expr:
    raise Refusal("a range can only be looped over, as in `for i in range(n)`")


RULES: dict[object, Rule] = {
    abs: _abs,
    divmod: _divmod,
    len: _len,
    max: functools.partial(_extreme, "max"),
    min: functools.partial(_extreme, "min"),
    pow: _pow,
    range: loop_only,
    round: functools.partial(to_integer, "roundeven"),
    type: _type,
    markers.local: _local,
    markers.prange: loop_only,
}
