"""Dataclasses that are quick to define, since every start of a program defines some thirty."""

import dataclasses
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(eq_default=False)
def node(cls: type[T]) -> type[T]:
    """Its instances compare by identity."""
    return _define(cls, by_value=False)


@dataclass_transform(frozen_default=True)
def value(cls: type[T]) -> type[T]:
    """Its instances compare by their fields, and only mypy checks that none is changed."""
    return _define(cls, by_value=True)


def _define(cls: type[T], *, by_value: bool) -> type[T]:
    cls.__doc__ = cls.__doc__ or cls.__name__  # Or `dataclass` would work out a signature for it.
    cls.__repr__ = _describe  # type: ignore[method-assign]
    return dataclasses.dataclass(cls, repr=False, eq=by_value, unsafe_hash=by_value)


def _describe(record: object) -> str:
    fields = ", ".join(f"{name}={field!r}" for name, field in vars(record).items())
    return f"{type(record).__name__}({fields})"
