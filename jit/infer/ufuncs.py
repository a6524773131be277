"""The typing of NumPy's functions on single numbers, such as `np.exp(x[i])`.

NumPy says which types each computes in. The work is left to a rule that the language already has.
"""

import functools
import math

import numpy as np

from weftline.jit import arithmetic
from weftline.jit import types as t
from weftline.jit.errors import Refusal
from weftline.jit.infer import conversions as c
from weftline.jit.infer import mathematics, operators
from weftline.jit.infer.builtins import Rule, rounded
from weftline.jit.infer.program import Site
from weftline.jit.markers import Compilable
from weftline.jit.tree import Expr


def _apply(ufunc: np.ufunc, rule: Rule, site: Site, /, *values: Expr, **keywords: Expr) -> Expr:
    name = f"np.{ufunc.__name__}"
    if keywords or len(values) != ufunc.nin:
        wanted = "one number" if ufunc.nin == 1 else "two numbers"
        raise Refusal(f"{name} takes {wanted} in compiled code, and no `out` or other option")
    given = [c.scalar(value) for value in values]
    dtypes = [x.python_type if x.weak and x.kind != "b" else x.dtype for x in given]
    try:
        *operands, result = map(_widened, ufunc.resolve_dtypes((*dtypes, None)))
    except TypeError:
        raise Refusal(f"{name} is not defined for {' and '.join(map(str, given))}") from None
    return c.convert(rule(site, *map(c.convert, values, operands)), result)


def _widened(dtype: np.dtype[np.generic]) -> t.Scalar:
    return t.FLOAT32 if dtype == np.float16 else t.Scalar(dtype.kind, dtype.itemsize)


def _helper(helper: Compilable) -> Rule:
    return lambda site, *values: site.call(helper, *values)


_AS_IN_MATH = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p hypot sin cos tan sinh cosh tanh
degrees radians fabs copysign nextafter isnan isinf isfinite""".split()  # noqa: SIM905
_INVERSES = ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")

_BY_NAME: dict[str, Rule] = {
    **{name: mathematics.RULES[getattr(math, name)] for name in _AS_IN_MATH},
    **{f"arc{name}": mathematics.RULES[getattr(math, f"a{name}")] for name in _INVERSES},
    **{name: functools.partial(rounded, name) for name in ("ceil", "floor", "trunc")},
    **{x: _helper(getattr(arithmetic, x)) for x in ("fmax", "fmin", "maximum", "minimum", "sign")},
    "absolute": lambda site, x: operators.unary("abs", x),
    "deg2rad": mathematics.RULES[math.radians],
    "power": lambda site, x, y: operators.binary(site, "pow", x, y),
    "rad2deg": mathematics.RULES[math.degrees],
    "rint": functools.partial(rounded, "roundeven"),
    "square": lambda site, x: c.once(x, lambda held: operators.binary(site, "mul", held, held)),
}

RULES: dict[object, Rule] = {
    getattr(np, name): functools.partial(_apply, getattr(np, name), rule)
    for name, rule in _BY_NAME.items()
}
