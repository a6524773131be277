"""Gives `NDArray` the methods and Python operators that the declarations ask for."""

import ctypes
from collections.abc import Iterable

from weftline.jit import memory
from weftline.ops import compiled
from weftline.ops.core import syntax
from weftline.ops.declaration import Function, Operator
from weftline.ops.ndarray import NDArray

_FORMS = {"": syntax.forward, "r": syntax.reflected, "i": syntax.in_place}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")  # Python reflects these by itself.

# A builtin does not bind by itself. This binds it with no Python frame in between.
_as_method = memory.python_function("PyInstanceMethod_New", ctypes.py_object, ctypes.py_object)


def attach(operators: Iterable[Operator]) -> None:
    for operator in operators:
        for name, function in _methods_of(operator).items():
            setattr(NDArray, name, _as_method(function))


def _methods_of(operator: Operator) -> dict[str, Function]:
    methods = {operator.name: operator.function} if operator.is_method else {}
    if operator.syntax and operator.arity == 1:
        methods[f"__{operator.syntax}__"] = operator.function
    elif operator.syntax:
        for prefix in [""] if operator.syntax in _COMPARISONS else _FORMS:
            name = f"__{prefix}{operator.syntax}__"
            methods[name] = compiled.library.builtins(_FORMS[prefix], name).bound_to(operator)
    return methods
