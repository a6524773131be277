"""Which type an operation has, and which a variable has where two paths meet."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from weftline.jit import types as t
from weftline.jit.errors import Refusal
from weftline.jit.infer.conversions import fits, runtime
from weftline.jit.tree import Const, Expr

_WEAK_BY_RANK = (t.PY_BOOL, t.PY_INT, t.PY_FLOAT)


@functools.cache
def promote(a: t.Scalar, b: t.Scalar) -> t.Scalar:
    """The type of arithmetic on two scalars, by NumPy 2's rules."""
    if a.weak and b.weak:
        return max(a, b, key=_WEAK_BY_RANK.index)
    dtype = np.result_type(*(x.python_type() if x.weak else x.dtype for x in (a, b)))
    return t.Scalar(dtype.kind, dtype.itemsize)


def join(values: Sequence[Expr]) -> t.Type:
    """One type that holds any of the values.

    Python would keep each value's own type. Here a Python scalar adopts a narrower type only if
    it is a constant that the type holds exactly, so a join changes no value that it can keep.
    """
    constants = [value for value in values if _is_weak_constant(value)]
    others = [runtime(value).type for value in values if not _is_weak_constant(value)]
    joined = functools.reduce(_join, others or [constants[0].type])
    for value in constants:
        assert isinstance(value, Const)
        adopts = isinstance(joined, t.Scalar) and not joined.weak and fits(value.value, joined)
        if not adopts:
            joined = _join(joined, value.type)
    return joined


def join_lanes(values: Sequence[Expr]) -> t.Type:
    """`join`, where a scalar beside a vector stands for each of its lanes."""
    common = join([Expr(x.type.element) if isinstance(x.type, t.Vector) else x for x in values])
    shape = next((x.type for x in values if isinstance(x.type, t.Vector)), None)
    return t.with_element(shape, common) if shape and isinstance(common, t.Scalar) else common


def _is_weak_constant(value: Expr) -> bool:
    return isinstance(value, Const) and value.type in _WEAK_BY_RANK


def _join(a: t.Type, b: t.Type) -> t.Type:
    match a, b:
        case _ if a == b:
            return a
        case t.Scalar(), t.Scalar():
            joined = promote(a, b)
            weak = [x for x in (a, b) if x.weak and x.size > joined.size]
            if weak:
                return t.PY_FLOAT if joined.kind == "f" else t.PY_INT
            return joined
        case t.Tuple(), t.Tuple() if len(a.items) == len(b.items):
            return t.Tuple(tuple(map(_join, a.items, b.items)))
        case t.Array(), t.Array() if dataclasses.replace(a, dense=b.dense) == b:
            return dataclasses.replace(a, dense=False)
        case t.Address(), t.NONE:
            return a
        case t.NONE, t.Address():
            return b
    raise Refusal(f"{a} and {b} have no common type")
