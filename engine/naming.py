"""How messages name an operator, and the line that pushed it."""

import contextlib
import functools
import os
import sys
import types
from collections.abc import Mapping
from contextvars import ContextVar
from types import CodeType
from typing import Any, NamedTuple, Self

from weftline.jit import BoundKernel
from weftline.jit.kernels import bound_parts
from weftline.jit.variant import Variant


class Place(NamedTuple):
    filename: str
    line: int
    function: str

    @property
    def position(self) -> str:
        try:
            here = os.getcwd() + os.sep
        except OSError:
            here = ""
        return f"{self.filename.removeprefix(here)}:{self.line}"

    def __str__(self) -> str:
        return f"{self.position} in {self.function}"


owner_scope: ContextVar[str] = ContextVar("weftline.owner_scope", default="")


class Described(str):
    """An operator's name, with `details` for a profile to show."""

    details: Mapping[str, object] = types.MappingProxyType({})


class Label(Described):
    """An operator's name, with the line that made it. A failure gives that line too.

    It is for a layer that builds work in one place and pushes it in another. The line is the one
    that "Pushed at" would name now, and `scope` is the `owner_scope`, unless it is `like` another.
    """

    __module__ = "weftline.engine.hooks"
    _place: Place
    scope: str | None  # None leaves it to the time of each push.

    def __new__(cls, name: str, like: "Label | None" = None) -> Self:
        if not isinstance(like, Label | None):
            raise TypeError(f"like must be a Label or None, got {type(like).__name__}")
        label = super().__new__(cls, name)
        label._place = _caller() if like is None else like._place
        label.scope = owner_scope.get() if like is None else like.scope
        return label

    @property
    def made_at(self) -> str:
        """The file, line and function that made it."""
        return str(self._place)


def described(name: str, like: object = None, **details: object) -> str:
    """A name with details for a profile, and with all that the name which it is `like` has."""
    like = name if like is None else like
    made = Label(name, like) if isinstance(like, Label) else Described(name)
    made.details = {**getattr(like, "details", {}), **details}
    return made


class _Wrappers(dict[str, bool]):
    """Whether "Pushed at" passes over a module. The core reads this."""

    def __init__(self) -> None:
        self.packages = ["weftline.engine"]

    def __missing__(self, module: str) -> bool:
        self[module] = answer = any(f"{module}.".startswith(f"{x}.") for x in self.packages)
        return answer


wrappers = _Wrappers()


def _caller() -> Place:
    frame = sys._getframe()
    while frame.f_back is not None and wrappers[str(frame.f_globals.get("__name__"))]:
        frame = frame.f_back
    return Place(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def place_in(code: CodeType | None, offset: int) -> Place | None:
    if code is None:
        return None
    line = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
    return Place(code.co_filename, line or code.co_firstlineno, code.co_name)


def variant_of(callee: object) -> Variant | None:
    callee = bound_parts(callee)[0] if type(callee) is BoundKernel else callee
    return callee if type(callee) is Variant else None


def name_of(callee: Any, given: str | None = None) -> str:
    if given is not None:
        return str.__str__(given)
    if variant := variant_of(callee):
        return variant.name
    with contextlib.suppress(Exception):
        while isinstance(callee, functools.partial):
            callee = callee.func
        return str(callee.__name__)
    return type(callee).__name__


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
