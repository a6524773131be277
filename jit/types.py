"""The types of compiled values, and how they lie in memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from weftline.jit import records

WORD = 8
CACHE_LINE = 64


class Type:
    """Types are immutable and compare by value."""


@records.value
class Scalar(Type):
    """A number. A weak one is a Python scalar, which adopts its partner's type as in NumPy 2."""

    kind: str  # NumPy's letter: b, i, u or f.
    size: int
    weak: bool = False

    @staticmethod
    def of(dtype: np.dtype[Any]) -> Scalar | None:
        if dtype.kind in "biu" or (dtype.kind == "f" and dtype.itemsize in (4, 8)):
            return Scalar(dtype.kind, dtype.itemsize)
        return None

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"{self.kind}{self.size}")

    @property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @property
    def python_type(self) -> type:
        return {"b": bool, "f": float}.get(self.kind, int)

    def __str__(self) -> str:
        return self.python_type.__name__ if self.weak else self.dtype.name


@records.value
class Array(Type):
    """A strided view. Lengths and strides are values, so they never cause a recompile."""

    element: Scalar
    ndim: int
    dense: bool  # Neighbours on the last axis are neighbours in memory.
    swapped: bool = False  # Stored in the other byte order.

    def __str__(self) -> str:
        return f"{self.element}[{', '.join(':' * self.ndim) or '()'}]"


@records.value
class Tuple(Type):
    items: tuple[Type, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.items))})"


@records.value
class Vector(Type):
    element: Scalar
    lanes: int

    def __str__(self) -> str:
        return f"Vector[{self.element} x {self.lanes}]"


class Address(Type):
    """Any type that is one machine pointer. None converts to each of them."""


@records.value
class Pointer(Address):
    target: Type
    swapped: bool = False

    def __str__(self) -> str:
        return "object" if self.target == NONE else f"Pointer[{self.target}]"


@records.value
class Reference(Address):
    """A pointer to a `lowlevel.Struct`."""

    struct: type

    def __str__(self) -> str:
        return self.struct.__name__


@records.value
class Signature(Address):
    """A pointer to a function that follows the C calling convention."""

    parameters: tuple[Type, ...]
    result: Type

    def __str__(self) -> str:
        return f"Callable[[{', '.join(map(str, self.parameters))}], {self.result}]"


# The next three describe memory only. Reading one gives a pointer to it, not a copy.


@records.value
class Embedded(Type):
    struct: type

    def __str__(self) -> str:
        return f"Inline[{self.struct.__name__}]"


@records.value
class Run(Type):
    item: Type
    length: int

    def __str__(self) -> str:
        return f"{self.length} x {self.item}"


@records.value
class Cell(Type):
    value: Type

    def __str__(self) -> str:
        return f"Atomic[{self.value}]"


@records.value
class Valueless(Type):
    """A type that takes no space at run time."""

    name: str

    def __str__(self) -> str:
        return self.name


NONE = Valueless("None")
STATIC = Valueless("a Python object")  # A module, function, class or string.
OPAQUE = Pointer(NONE)  # C's `void *`, spelled `object`.

BOOL = Scalar("b", 1)
INT32 = Scalar("i", 4)
INT64 = Scalar("i", 8)
UINT64 = Scalar("u", 8)
FLOAT32 = Scalar("f", 4)
FLOAT64 = Scalar("f", 8)
PY_BOOL = Scalar("b", 1, weak=True)
PY_INT = Scalar("i", 8, weak=True)
PY_FLOAT = Scalar("f", 8, weak=True)

SUPPORTED_DTYPES = "bool, 8- to 64-bit integers, float32 and float64"


def element_of(type_: Type) -> Scalar:
    """The type of one lane of a vector, or the scalar itself."""
    scalar = type_.element if isinstance(type_, Vector) else type_
    assert isinstance(scalar, Scalar), type_
    return scalar


def with_element(type_: Type, element: Scalar) -> Type:
    """A scalar or vector like `type_`, made of `element`."""
    if isinstance(type_, Vector):
        return Vector(Scalar(element.kind, element.size), type_.lanes)
    return element
