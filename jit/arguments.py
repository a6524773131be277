"""Making a call's arguments readable by `dispatch.py`, and turning its keys into types."""

import dataclasses
import struct
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from weftline.jit import dispatch
from weftline.jit import types as t
from weftline.jit.gpus import Card, DeviceArray, cards
from weftline.jit.source import Source

_TYPES: dict[int, t.Type] = {
    dispatch.PYTHON_BOOL: t.PY_BOOL,
    dispatch.PYTHON_INT: t.PY_INT,
    dispatch.PYTHON_FLOAT: t.PY_FLOAT,
    dispatch.NOTHING: t.NONE,
}
passed_as: dict[type, int] = {}  # See `dispatch.Known`.


def pass_as_struct(carrier: type, struct: type) -> None:
    """Have kernels take an instance of exactly this `carrier` class as a pointer to its struct."""
    key = dispatch.STRUCT | len(passed_as) << dispatch.FORMAT_SHIFT
    _TYPES[key], passed_as[carrier] = t.Reference(struct), key


def in_order(
    source: Source, args: Sequence[object], kwargs: Mapping[str, Any], hint: str = ""
) -> tuple[object, ...]:
    """One argument for each parameter, defaults included."""
    try:
        bound = source.signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"kernel {source.name}(): {error}{hint}") from None
    bound.apply_defaults()
    return (*bound.args, *bound.kwargs.values())


def convert(source: Source, arguments: Sequence[object]) -> tuple[object, ...]:
    """Plain arrays and numbers for whatever stands for them."""
    return tuple(_convert(source, at, argument) for at, argument in enumerate(arguments))


def _convert(source: Source, position: int, argument: Any) -> object:
    if hasattr(argument, "__engine_array__"):
        argument = array_behind(argument)
    if type(argument) is DeviceArray and hasattr(argument, "_view"):
        return argument
    if isinstance(argument, np.ndarray | np.generic):
        _element_type(source, position, argument.dtype)
        masked = sys.modules.get("numpy.ma")
        if masked and isinstance(argument, masked.MaskedArray):
            raise TypeError(f"{describe(source, position)} is a masked array; pass its .filled()")
        return np.asarray(argument) if isinstance(argument, np.ndarray) else argument
    if argument is None or isinstance(argument, bool) or type(argument) in passed_as:
        return argument
    if isinstance(argument, float):
        return float(argument)
    if isinstance(argument, int):
        if not -(2**63) <= argument < 2**64:
            raise OverflowError(f"{describe(source, position)} does not fit in 64 bits")
        return int(argument) if argument < 2**63 else np.uint64(argument)
    hint = "; convert it with np.asarray" if isinstance(argument, list | tuple) else ""
    raise TypeError(
        f"{describe(source, position)} must be a number or a NumPy array, "
        f"not {type(argument).__name__}{hint}"
    )


def check_outside_engine(name: str, arguments: Sequence[object]) -> None:
    """A direct call waits for nothing, so it would race with the operators on such an argument."""
    for argument in arguments:
        if hasattr(argument, "__engine_var__"):
            raise TypeError(
                f"kernel {name}() runs outside the engine when it is called, so it cannot take "
                f"this {type(argument).__name__}, whose values may still be on their way. "
                "Give it to engine.push, or to engine.submit for its result"
            )


def array_behind(holder: Any) -> Any:
    """A NumPy array, or a DeviceArray."""
    array = holder.__engine_array__()
    if not isinstance(array, np.ndarray | DeviceArray):
        raise TypeError(
            f"{type(holder).__name__}.__engine_array__() must return a NumPy array, "
            f"not {type(array).__name__}"
        )
    return array


def _element_type(source: Source, position: int, dtype: np.dtype[Any]) -> t.Scalar:
    element = t.Scalar.of(dtype) if dtype.names is None else None
    if element is None:
        raise TypeError(
            f"{describe(source, position)} has dtype {dtype}; kernels take {t.SUPPORTED_DTYPES}"
        )
    return element


def types_of(source: Source, arguments: Sequence[Any], key: bytes) -> tuple[t.Type, ...]:
    types: list[t.Type] = []
    for position, word in enumerate(_words(key)):
        kind = word & 0xFF
        if kind == dispatch.UNREADABLE:
            raise TypeError(
                f"kernel {source.name}() is limited to {dispatch.MAX_ARGUMENTS} arguments and "
                f"{dispatch.MAX_WORDS} words of addresses, lengths and strides"
            )
        if word in _TYPES:
            types.append(_TYPES[word])
            continue
        dtype = arguments[position].dtype
        element = _element_type(source, position, dtype)
        rank, dense = word >> dispatch.RANK_SHIFT & 0xFF, bool(word & dispatch.DENSE)
        is_array = kind == dispatch.ARRAY
        types.append(t.Array(element, rank, dense, not dtype.isnative) if is_array else element)
    return tuple(types)


def card_of(source: Source, key: bytes) -> Card | None:
    """The one that holds the arrays, if they are not on the host."""
    words = enumerate(_words(key))
    places = {x >> dispatch.CARD_SHIFT: at for at, x in words if x & 0xFF == dispatch.ARRAY}
    found = [cards[place - 1] if place else None for place in places]
    if len(found) > 1:
        first, second = ("the host" if card is None else card.device for card in found[:2])
        positions = [*places.values()]
        raise ValueError(
            f"{describe(source, positions[0])} is on {first}, and "
            f"{describe(source, positions[1])} is on {second}; they must be in one place"
        )
    return found[0] if found else None


def fit(wanted: Sequence[t.Type], key: bytes, compiled: Sequence[t.Type]) -> bool:
    """Whether code that was compiled for other types can run the call that gave this key."""

    def relaxed(type_: t.Type, word: int) -> t.Type:
        if isinstance(type_, t.Array) and word & dispatch.ANY_STRIDE:
            return dataclasses.replace(type_, dense=True)
        return type_

    return tuple(map(relaxed, compiled, _words(key))) == tuple(wanted)


def check_writable(source: Source, key: bytes, written: frozenset[int]) -> None:
    for position, word in enumerate(_words(key)):
        if position in written and word & dispatch.READ_ONLY:
            raise ValueError(f"{describe(source, position)} is read-only, and is written to")


def _words(key: bytes) -> list[int]:
    return [word for (word,) in struct.iter_unpack("q", key)]


def describe(source: Source, position: int) -> str:
    code = source.function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    name = repr(names[position]) if position < len(names) else str(position + 1)
    return f"argument {name} of kernel {source.name}()"
