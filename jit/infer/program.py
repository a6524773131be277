"""One compilation: the functions typed so far, and the outside names that they rest on."""

from __future__ import annotations

import builtins
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

from weftline.jit import types as t
from weftline.jit.errors import CompileError, Location, Refusal
from weftline.jit.infer.conversions import coerce, constant, each_once, runtime
from weftline.jit.infer.syntax import check_syntax
from weftline.jit.layout import signature_of, type_of
from weftline.jit.markers import Compilable
from weftline.jit.source import Source
from weftline.jit.tree import Call, Expr, Function

Typer = Callable[["Program", Source, Sequence[t.Type]], Function]
_BOOLS = {t.BOOL, t.PY_BOOL}


class Assumption(NamedTuple):
    """The compiled code is right while `holder[name]` (of a dict) or `holder.name` is `value`."""

    holder: object
    name: str
    value: object


class Program:
    def __init__(self, typer: Typer) -> None:
        self._typer = typer
        self._functions: dict[tuple[Source, tuple[t.Type, ...]], Function] = {}
        self._checked: set[Source] = set()
        self._in_progress: set[Source] = set()
        self.assumptions: dict[tuple[int, str], Assumption] = {}

    def specialise(self, source: Source, arguments: Sequence[t.Type]) -> Function:
        key = (source, tuple(arguments))
        if key not in self._functions:
            if source in self._in_progress:
                raise Refusal("recursion is not supported; write it as a loop")
            if source not in self._checked:
                check_syntax(source)
                self._checked.add(source)
            self._in_progress.add(source)
            try:
                self._functions[key] = self._typer(self, source, arguments)
            finally:
                self._in_progress.remove(source)
        return self._functions[key]

    def c_function(self, source: Source, signature: t.Signature) -> Function:
        """Specialise a function that will be called through a pointer, by C's convention."""
        function = self.specialise(source, signature.parameters)
        if function.needs_context:
            raise Refusal(f"{source.name} can raise, so it cannot be called through a pointer")
        if function.result != signature.result and {function.result, signature.result} != _BOOLS:
            raise Refusal(f"{source.name} returns {function.result}, not {signature.result}")
        return function

    def look_up(self, source: Source, name: str) -> object:
        """The value of a closure variable, global or builtin."""
        function = source.function
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if name in cells:
            try:
                return self._assume(cells[name], "cell_contents", cells[name].cell_contents)
            except ValueError:
                raise Refusal(f"'{name}' has no value yet") from None
        if name in function.__globals__:
            value = function.__globals__[name]
            return value if _is_ours(source) else self._assume(function.__globals__, name, value)
        if hasattr(builtins, name):
            return getattr(builtins, name)
        raise Refusal(f"name '{name}' is not defined")

    def attribute(self, holder: object, name: str) -> object:
        """The value of an attribute of a module, class or other Python object."""
        try:
            value, again = getattr(holder, name), getattr(holder, name)
        except Exception as error:  # A property may raise anything.
            raise Refusal(f"cannot read '{name}': {error}") from None
        if _is_fixed_module(holder):
            return value
        if isinstance(holder, dict) or again is not value:
            raise Refusal(f"'{name}' is computed on each use; pass its value as an argument")
        return self._assume(holder, name, value)

    def _assume(self, holder: object, name: str, value: object) -> object:
        if not _is_fixed_module(value):
            self.assumptions[id(holder), name] = Assumption(holder, name, value)
        return value


def _is_fixed_module(value: object) -> bool:
    """Each assumption is checked at every call, so none is made about these."""
    return inspect.ismodule(value) and value.__name__ in ("math", "numpy", "weftline.jit")


def evaluate_annotation(source: Source, annotation: Any) -> Any:
    if not isinstance(annotation, str):
        return annotation
    function = source.function
    try:
        names = inspect.getclosurevars(function).nonlocals if function.__closure__ else {}
        return eval(_parsed(annotation), function.__globals__, dict(names))
    except Exception as error:
        raise Refusal(f"cannot evaluate the type {annotation}: {error}") from None


@functools.lru_cache(maxsize=256)
def _parsed(annotation: str) -> CodeType:
    return compile(annotation, "<annotation>", "eval")


def c_signature(source: Source) -> t.Signature:
    try:
        return signature_of(source.function)
    except Refusal:
        raise
    except Exception as error:  # An annotation is arbitrary Python.
        raise Refusal(f"cannot evaluate the annotations of {source.name}: {error}") from None


def declared_type(source: Source, annotation: Any) -> t.Type | None:
    """The type that an annotation imposes. Any that says less, such as `float`, is only a hint."""
    try:
        type_ = type_of(evaluate_annotation(source, annotation))
    except (Refusal, IndexError, TypeError):  # The last two are from a `Callable` that is vague.
        return None
    return type_ if _is_exact(type_) else None


def _is_exact(type_: t.Type) -> bool:
    if isinstance(type_, t.Tuple):
        return any(map(_is_exact, type_.items))
    if isinstance(type_, t.Scalar):
        return not type_.weak
    return isinstance(type_, t.Address)


def _is_ours(source: Source) -> bool:
    return (source.function.__module__ or "").startswith("weftline.jit.")


@dataclass
class Site:
    """The expression being typed, for rules that check at run time or call a function."""

    program: Program
    source: Source
    location: Location

    def call(self, callee: Compilable, /, *arguments: Expr, **keywords: Expr) -> Expr:
        if not keywords:
            return self._call(callee._source, arguments, {})

        def call_with(held: list[Expr]) -> Expr:
            named = dict(zip(keywords, held[len(arguments) :], strict=True))
            return self._call(callee._source, held[: len(arguments)], named)

        # Keywords are evaluated in the order they are written, not that of the parameters.
        return each_once([*arguments, *keywords.values()], call_with)

    def _call(self, source: Source, arguments: Sequence[Expr], keywords: dict[str, Expr]) -> Expr:
        signature = source.signature
        try:
            given = signature.bind(*arguments, **keywords).arguments
        except TypeError as error:
            raise Refusal(f"{source.name}(): {error}") from None
        values = []
        for name, parameter in signature.parameters.items():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise Refusal(f"{source.name}() takes *args or **kwargs, which are not supported")
            value = given[name] if name in given else constant(parameter.default)
            if declared := declared_type(source, parameter.annotation):
                value = coerce(value, declared)
            values.append(runtime(value))
        try:
            function = self.program.specialise(source, [value.type for value in values])
        except CompileError as error:
            if _is_ours(source) and not _is_ours(self.source):
                raise Refusal(error.reason) from None
            error.add_note(f"called from {self.location.filename}:{self.location.line}")
            raise
        return Call(function.result, function, tuple(values), self.location)
