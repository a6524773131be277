"""Functions whose call runs none of their body. Pushing one would lose its work unseen."""

import inspect
import types
from typing import Any

RESULT_TYPES = {
    types.CoroutineType: (inspect.iscoroutinefunction, "an async function", "asyncio.run(f())"),
    types.GeneratorType: (inspect.isgeneratorfunction, "a generator function", "list(f())"),
    types.AsyncGeneratorType: (
        inspect.isasyncgenfunction,
        "an async generator function",
        "asyncio.run(consume(f()))",
    ),
}


def refuse(callee: Any, result: object) -> None:
    """`result` has one of those types, and no Future to keep it."""
    runs_nothing, kind, remedy = RESULT_TYPES[type(result)]
    if not runs_nothing(callee):  # It did its own work, and may have kept what it returned.
        return
    if isinstance(result, types.CoroutineType):
        result.close()  # Or Python would warn that it was never awaited.
    raise TypeError(
        f"this is {kind}, so calling it ran none of its body; "
        f"push a function that runs it, such as lambda: {remedy}"
    )
