"""Typing the core for the explorer: with its names swapped, and each statement's line marked."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType

from weftline.jit import tree
from weftline.jit import types as t
from weftline.jit.errors import Location
from weftline.jit.infer import syntax
from weftline.jit.infer.program import Program, Site
from weftline.jit.infer.statements import _Statements, type_function
from weftline.jit.markers import Compilable
from weftline.jit.source import Source
from weftline.tools.explore import model


@dataclass(eq=False)
class Line(tree.Stmt):
    """What follows belongs to this line."""

    location: Location


@dataclass(eq=False)
class Violation(tree.Stmt):
    """The failure of an `assert`."""

    location: Location
    message: str


def is_instrumented(function: tree.Function) -> bool:
    return any(isinstance(statement, Line) for statement in function.body)


class SwappedProgram(Program):
    """Outside the model, a name that stands for a key of `stand_ins` gives its value instead."""

    def __init__(
        self,
        stand_ins: Mapping[object, Compilable],
        constants: Mapping[tuple[ModuleType, str], object],
    ) -> None:
        super().__init__(self._type)
        self._stand_ins = {id(real): stand_in for real, stand_in in stand_ins.items()}
        self._constants: dict[tuple[str, str], object] = {}
        for (module, name), value in constants.items():
            getattr(module, name)  # One that was renamed would quietly keep its real value.
            self._constants[module.__name__, name] = value
        self._in_model = False

    def _type(self, _: Program, source: Source, arguments: Sequence[t.Type]) -> tree.Function:
        outer = self._in_model
        self._in_model = source.function.__module__.startswith(model.__name__)
        try:
            if self._in_model:
                return type_function(self, source, arguments)
            syntax.check_syntax(source)
            return _MarkedStatements(self, source).function(arguments)
        finally:
            self._in_model = outer

    def look_up(self, source: Source, name: str) -> object:
        real = super().look_up(source, name)
        return self._constants.get((source.function.__module__, name), self._swapped(real))

    def attribute(self, holder: object, name: str) -> object:
        return self._swapped(super().attribute(holder, name))

    def _swapped(self, real: object) -> object:
        return real if self._in_model else self._stand_ins.get(id(real), real)


class _MarkedStatements(_Statements):
    def _statement(self, site: Site, node: ast.stmt) -> None:
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            return  # A docstring.
        self.output.append(Line(site.location))
        if isinstance(node, ast.Assert):
            failure = Violation(site.location, self._message(node.msg) or ast.unparse(node.test))
            self.output.append(tree.If(self.types.condition(node.test), [], [failure]))
        else:
            super()._statement(site, node)
