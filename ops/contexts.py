"""The modes that change what a call does. Each belongs to one thread or asyncio task."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar, Token
from typing import TYPE_CHECKING, Any, Literal, TypeVar

if TYPE_CHECKING:
    from weftline.ops.graph.tracing import Trace

Result = TypeVar("Result")

# The compiled code reads the first two, and takes only None for off.
recording: ContextVar[Literal[True] | None] = ContextVar("weftline.recording", default=None)
tracing: ContextVar[Trace | None] = ContextVar("weftline.tracing", default=None)
training: ContextVar[bool] = ContextVar("weftline.training", default=False)


class Setting:
    """`with` this, context variables have these values. It may be entered again, and nested."""

    def __init__(self, values: dict[ContextVar[Any], object]) -> None:
        self._values = values
        self._tokens: list[list[Token[Any]]] = []

    def __enter__(self) -> None:
        self._tokens.append([variable.set(value) for variable, value in self._values.items()])

    def __exit__(self, *exception: object) -> None:
        for token in self._tokens.pop():
            token.var.reset(token)


def unrecorded(function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    token = recording.set(None)
    try:
        return function(*args, **kwargs)
    finally:
        recording.reset(token)


def plain() -> Setting:
    """`with` this, calls are neither recorded nor traced."""
    return Setting({recording: None, tracing: None})
