"""Symbols: expressions that are written first, and bound to arrays later. See docs/graphs.md.

Every operator of `ops` is here too, with `name=` and without `out=`.
"""

import types as _types
import typing as _typing
from collections.abc import Iterable as _Iterable

from weftline.ops.declaration import Operator as _Operator
from weftline.ops.sym import symbols as _symbols
from weftline.ops.sym.executors import Executor
from weftline.ops.sym.symbols import Custom, Group, Symbol, var

__all__ = ["Custom", "Executor", "Group", "Symbol", "random", "var"]

random = _types.SimpleNamespace()


def _derive_from(operators: _Iterable[_Operator]) -> None:
    for operator in operators:
        _symbols.attach_methods(operator)
        for spelling in (operator.name, *operator.aliases):
            family, _, name = spelling.rpartition(".")
            if family:
                setattr(random, name, _symbols.function_for(operator, name))
            elif name != "var":  # That one also makes variables.
                globals()[name] = _symbols.function_for(operator, name)
                __all__.append(name)


if _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _typing.Callable[..., Symbol]: ...
