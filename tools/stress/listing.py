"""Programs as Python text, without the fields that have their default."""

import dataclasses
from collections.abc import Iterator
from typing import Any

_INDENT = "    "


def describe(statement: object) -> str:
    """One statement, without those inside it."""
    words = (
        label + ("..." if _holds_statements(v) else _flat(v)) for label, v in _parts(statement)
    )
    return f"{type(statement).__name__}({', '.join(words)})"


def script(case: object) -> str:
    """A script that runs the case again, and raises the `Violation` if it shows."""
    homes: dict[str, set[str]] = {"weftline.tools.stress.supervisor": {"reproduce"}}
    for kind in _types_in(case):
        homes.setdefault(kind.__module__, set()).add(kind.__name__)
    imports = [f"from {home} import {', '.join(sorted(homes[home]))}" for home in sorted(homes)]
    return "\n".join([*imports, "", *_lines("program = ", case, "", ""), "reproduce(program)"])


def _parts(value: Any) -> Iterator[tuple[str, object]]:
    """The items of a tuple or the arguments of a call, each after its `name=` if it needs one."""
    if isinstance(value, tuple):
        yield from (("", item) for item in value)
    elif dataclasses.is_dataclass(value):
        for position, field in enumerate(dataclasses.fields(value)):
            item = getattr(value, field.name)
            is_plain = position == 0 and field.default is dataclasses.MISSING
            if item != field.default:
                yield "" if is_plain else f"{field.name}=", item


def _types_in(value: object) -> Iterator[type]:
    if dataclasses.is_dataclass(value):
        yield type(value)
    for _, part in _parts(value):
        yield from _types_in(part)


def _holds_statements(value: object) -> bool:
    return any(any(_types_in(part)) for _, part in _parts(value))


def _flat(value: object) -> str:
    inside = ", ".join(label + _flat(part) for label, part in _parts(value))
    if isinstance(value, tuple):
        return f"({inside},)" if len(value) == 1 else f"({inside})"
    if dataclasses.is_dataclass(value):
        return f"{type(value).__name__}({inside})"
    return f'"{value}"' if isinstance(value, str) else repr(value)


def _lines(before: str, value: object, after: str, indent: str) -> Iterator[str]:
    """Each statement gets a line of its own."""
    if not _holds_statements(value):
        yield f"{indent}{before}{_flat(value)}{after}"
        return
    yield f"{indent}{before}{'' if isinstance(value, tuple) else type(value).__name__}("
    for label, part in _parts(value):
        yield from _lines(label, part, ",", indent + _INDENT)
    yield f"{indent}){after}"
