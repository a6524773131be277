"""Gives `NDArray` the methods and Python operators that the declarations ask for."""

import ctypes
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from weftline.jit import memory
from weftline.ops.declaration import Function, Operator
from weftline.ops.ndarray import NDArray

_OPERANDS = (NDArray, int, float, np.ndarray, np.generic, list, tuple)
_SELF_REFLECTING = ("eq", "ne", "lt", "le", "gt", "ge")

# A builtin does not bind by itself. This binds it with no Python frame in between.
_as_method = memory.python_function("PyInstanceMethod_New", ctypes.py_object, ctypes.py_object)


def attach(operators: Iterable[Operator]) -> None:
    for operator in operators:
        function, syntax = operator.function, operator.syntax
        if operator.is_method:
            setattr(NDArray, operator.name, _as_method(function))
        if syntax and operator.arity == 1:
            setattr(NDArray, f"__{syntax}__", _as_method(function))
        elif syntax:
            forms = _binary_forms(function)
            for prefix in [""] if syntax in _SELF_REFLECTING else forms:
                setattr(NDArray, f"__{prefix}{syntax}__", forms[prefix])


def _binary_forms(function: Function) -> dict[str, Callable[[NDArray, Any], Any]]:
    def forward(self: NDArray, other: Any) -> Any:
        return function(self, other) if isinstance(other, _OPERANDS) else NotImplemented

    def reflected(self: NDArray, other: Any) -> Any:
        return function(other, self) if isinstance(other, _OPERANDS) else NotImplemented

    def in_place(self: NDArray, other: Any) -> Any:
        return function(self, other, out=self) if isinstance(other, _OPERANDS) else NotImplemented

    return {"": forward, "r": reflected, "i": in_place}
