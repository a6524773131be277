"""From a dict of inputs to the arguments of a call, for an operator and for NumPy."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from weftline import ops
from weftline.engine import Device
from weftline.ops.declaration import Operator
from weftline.ops.layouts import DType

Inputs: TypeAlias = Mapping[str, Any]

_SHAPE = (1024, 1024)
_POSITIONAL = ("data", "lhs", "rhs", "arrays")
_KEYS_BY_COUNT = ((), ("data",), ("lhs", "rhs"), ("data", "lhs", "rhs"))


class Arguments(NamedTuple):
    """Its operands are NumPy's arrays, or lists of them, or numbers."""

    operands: list[Any]
    keywords: dict[str, Any]

    def on(self, device: Device) -> "Arguments":
        return Arguments([_copied(each, device) for each in self.operands], dict(self.keywords))


def operator_of(function: Callable[..., Any]) -> Operator | None:
    owner = getattr(function, "__self__", None)
    return owner if isinstance(owner, Operator) else None


def default_inputs(operator: Operator | None) -> Inputs:
    """The operator's sample, with a square array for each operand that this leaves out."""
    if operator is None:
        raise TypeError("a function that is not an operator has no default inputs; pass inputs=")
    missing = [name for name in _operand_names(operator) if name not in operator.sample]
    return {**dict.fromkeys(_KEYS_BY_COUNT[len(missing)], _SHAPE), **operator.sample}


def arguments_for(operator: Operator | None, inputs: Inputs, dtype: DType) -> Arguments:
    """Operands go by position, since that is an operator's fastest call."""
    if not isinstance(inputs, Mapping):
        raise TypeError(f"inputs must be a list of dicts, and holds {inputs!r}")
    generator, keywords = np.random.default_rng(0), dict(inputs)
    given = [(key, keywords.pop(key)) for key in _POSITIONAL if key in keywords]
    for name in _operand_names(operator)[len(given) :]:
        if name not in keywords:
            break
        given.append((name, keywords.pop(name)))
    if not given and takes(operator, "dtype"):
        keywords.setdefault("dtype", dtype)
    operands = [
        [_operand(each, dtype, generator) for each in value]
        if key == "arrays"
        else _operand(value, dtype, generator)
        for key, value in given
    ]
    return Arguments(operands, keywords)


def takes(operator: Operator | None, parameter: str) -> bool:
    return operator is not None and parameter in operator.signature.parameters


def _operand_names(operator: Operator | None) -> list[str]:
    return operator.operand_names if operator else []


def _operand(value: Any, dtype: DType, generator: np.random.Generator) -> Any:
    if isinstance(value, list | ops.NDArray):
        return np.asarray(value)
    if not isinstance(value, tuple):
        return value
    # Any operator takes these quickly: no zero divisor, long shift or product that underflows.
    if dtype.kind == "f":
        return generator.uniform(0.5, 1.5, value).astype(dtype)
    return generator.integers(*((0, 2) if dtype.kind == "b" else (1, 8)), value).astype(dtype)


def _copied(operand: Any, device: Device) -> Any:
    if isinstance(operand, list):
        return [_copied(each, device) for each in operand]
    return ops.array(operand, device=device) if isinstance(operand, np.ndarray) else operand
