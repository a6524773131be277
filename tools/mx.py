"""MXNet's names for what Weftline has: `import weftline.tools.mx as mx`. See docs/mxnet.md.

These are aliases. The semantics are those of `ops`, and so NumPy's wherever MXNet's differ.
"""

import functools
import types
from collections.abc import Callable
from typing import Any

from weftline import engine, ops, profiler
from weftline.engine import cpu, gpu

__all__ = [
    "Context",
    "MXNetError",
    "autograd",
    "cpu",
    "gpu",
    "nd",
    "ndarray",
    "operator",
    "profiler",
    "random",
    "sym",
    "symbol",
]

engine.hooks.pass_over(__name__)

_OPERANDS = ("data", "lhs", "rhs")


def _spelled_for_mxnet(function: Callable[..., Any]) -> Callable[..., Any]:
    """It takes a device as `ctx=` or by position, and operands as `data=`, `lhs=` and `rhs=`."""

    @functools.wraps(function)
    def alias(*args: Any, **kwargs: Any) -> Any:
        given = [each for each in args if not isinstance(each, engine.Device)]
        for device in (each for each in args if isinstance(each, engine.Device)):
            kwargs["device"] = device
        if "ctx" in kwargs:
            kwargs["device"] = kwargs.pop("ctx")
        given += [kwargs.pop(name) for name in _OPERANDS if name in kwargs]
        return _as_ours(function(*given, **kwargs))

    alias.__self__ = getattr(function, "__self__", None)  # type: ignore[attr-defined]
    return alias


class _Symbol(ops.sym.Symbol):
    __slots__ = ()

    def bind(self, ctx: Any, args: Any, *rest: Any, **kwargs: Any) -> ops.sym.Executor:  # type: ignore[override]
        return super().bind(ctx, args, *rest, **kwargs)

    def simple_bind(self, ctx: Any, *rest: Any, **kwargs: Any) -> ops.sym.Executor:  # type: ignore[override]
        return super().simple_bind(ctx, *rest, **kwargs)


def _as_ours(result: Any) -> Any:
    return _Symbol(result._outputs) if type(result) is ops.sym.Symbol else result


def _array(source_array: Any, ctx: Any = None, dtype: Any = None) -> ops.NDArray:
    """A copy, which is float32 unless it is of an NDArray or `dtype` says otherwise."""
    if dtype is None and not isinstance(source_array, ops.NDArray):
        dtype = "float32"
    return ops.array(source_array, dtype, ctx)


def _module(name: str, source: Any, names: Any = (), **members: object) -> Any:
    """Classes and `members` are passed on as they are."""
    module = types.ModuleType(f"{__name__}.{name}")
    for each in names:
        member = getattr(source, each)
        is_function = callable(member) and not isinstance(member, type)
        setattr(module, each, _spelled_for_mxnet(member) if is_function else member)
    vars(module).update(members)
    return module


def _symbolic_custom(*inputs: Any, **kwargs: Any) -> Any:
    return _as_ours(ops.sym.Custom(*inputs, **kwargs))


Context, MXNetError, autograd = engine.Device, engine.OperatorError, ops.autograd
random = _module("random", ops.random, ops.random.__all__)
operator = _module(
    "operator", None, CustomOp=ops.CustomOp, CustomOpProp=ops.CustomOpProp, register=ops.register
)
nd = ndarray = _module("nd", ops, ops.__all__, array=_array, random=random, Custom=ops.Custom)
sym = symbol = _module(
    "sym",
    ops.sym,
    ops.sym.__all__,
    random=_module("sym.random", ops.sym.random, vars(ops.sym.random)),
    Variable=_spelled_for_mxnet(ops.sym.var),
    Custom=_symbolic_custom,
)
