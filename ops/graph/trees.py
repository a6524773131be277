"""Taking the arrays or symbols out of nested tuples, lists and dicts, and putting others back."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

Outline: TypeAlias = tuple[Any, Any, Any] | None
"""None for a leaf. For a container its type, its keys or None, and the outlines of its items.

For anything else its type, a function that restores it, and that function's argument.
"""


def outline_of(value: Any, leaf_types: Any, leaves: list[Any]) -> Outline:
    """It appends the leaves."""
    if isinstance(value, leaf_types):
        leaves.append(value)
        return None
    kind = type(value)
    if kind is tuple or kind is list or (isinstance(value, tuple) and hasattr(kind, "_make")):
        return kind, None, tuple([outline_of(each, leaf_types, leaves) for each in value])
    if kind is dict or kind is OrderedDict:
        items = [outline_of(each, leaf_types, leaves) for each in value.values()]
        return kind, tuple(value), tuple(items)
    if kind is float:  # Zero has two signs, and NaN is not equal to itself.
        return kind, float.fromhex, value.hex()
    if kind is np.float32 or kind is np.float64:
        return kind, kind, repr(float(value))
    return kind, _itself, value


def filled(outline: Outline, leaves: Iterator[Any]) -> Any:
    if outline is None:
        return next(leaves)
    kind, keys, content = outline
    if callable(keys):
        return keys(content)
    items = [filled(each, leaves) for each in content]
    if keys is not None:
        return kind(zip(keys, items, strict=True))
    return kind(items) if kind is tuple or kind is list else kind._make(items)


def _itself(value: Any) -> Any:
    return value
