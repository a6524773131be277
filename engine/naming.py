"""How messages name an operator, and the line that pushed it."""

import contextlib
import functools
import os
from types import CodeType
from typing import Any, NamedTuple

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
