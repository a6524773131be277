"""Declaring an operator, from which its function, its methods and its place in opperf derive.

The declaration is a rule: a function that takes the layouts of the operands and then the other
arguments, checks them, and gives a `Step`. It runs once for each kind of call.
"""

from __future__ import annotations

import functools
import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar

import numpy as np

from weftline.engine import Device
from weftline.jit import memory
from weftline.ops import compiled, exchange, layouts, results
from weftline.ops.autograd import calls
from weftline.ops.core import dispatch, state
from weftline.ops.layouts import DType, Layout
from weftline.ops.steps import Runner, Step

if TYPE_CHECKING:
    from weftline.ops.ndarray import NDArray

Rule: TypeAlias = Callable[..., Step]
Function: TypeAlias = Callable[..., "NDArray"]
Wrapper = TypeVar("Wrapper", bound=Callable[..., Any])

_MOST_RUNNERS = 1024  # For one operator. A program that keeps changing shapes must not leak.
_MOST_DESCRIBED = 8
_PLAIN = (type(None), bool, int, str, type, np.dtype, Device)
_NUMPY = (np.ndarray, np.generic)
_OUT = inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None)

SEQUENCE = 2**62
"""The arity of a rule whose first parameter is a sequence of any number of operands."""

operators: dict[str, Operator] = {}


def declare(
    arity: int,
    *,
    name: str | None = None,
    method: bool = False,
    syntax: str | None = None,
    aliases: tuple[str, ...] = (),
    takes_numbers: bool = False,
    takes_out: bool = True,
    gradient: calls.Declared = None,
    reference: Callable[..., Any] | None = None,
    sample: Mapping[str, object] | None = None,
) -> Callable[[Rule], Function]:
    """Make a rule, whose first `arity` parameters are the operands, into an operator's function.

    With `method` it is also a method of NDArray, and `syntax="add"` makes it `+`. Unless it
    `takes_numbers`, Python's become arrays; if it does, an operand may also be None. A rule with no
    parameter `out` still `takes_out`, through a copy. `reference` is the NumPy function to compare
    with, by default the one of that name, and `sample` is opperf's input for it.
    `autograd/calls.py` says how to write a `gradient`.
    """

    def register(rule: Rule) -> Function:
        operator = Operator(name or rule.__name__, rule, arity, takes_numbers, takes_out)
        operator.is_method, operator.syntax, operator.aliases = method, syntax, aliases
        operator.reference = reference or getattr(np, operator.name, None)
        operator.sample, operator.gradient = sample or {}, gradient
        if not operator.name.startswith("_"):
            operators[operator.name] = operator
        return operator.function

    return register


def declare_wrapper(arity: int, **declared: Any) -> Callable[[Wrapper], Wrapper]:
    """Declare a Python function that sorts out its arguments and calls private operators.

    It suits a signature in which numbers that vary from call to call are not the first parameters.
    `arity` counts the leading parameters that are arrays. Other keywords are `declare`'s.
    """

    def register(wrapper: Any) -> Any:
        function: Any = declare(arity, takes_out=False, **declared)(wrapper)
        wrapper.__self__, function.__self__.function = function.__self__, wrapper
        return wrapper

    return register


def functions_by_name() -> dict[str, Function]:
    """Those at the top of `ops`, which one declared as "random.normal" is not."""
    spellings = ((name, each) for each in operators.values() for name in (each.name, *each.aliases))
    return {name: operator.function for name, operator in spellings if "." not in name}


class Operator(memory.carrier(state.Operator)):  # type: ignore[misc]
    """`function` is a builtin that runs `core/dispatch.py`. Its `__self__` is this object."""

    is_method: bool
    syntax: str | None
    aliases: tuple[str, ...]
    gradient: calls.Declared
    reference: Callable[..., Any] | None
    sample: Mapping[str, object]

    def __init__(
        self, name: str, rule: Rule, arity: int, takes_numbers: bool, takes_out: bool
    ) -> None:
        self.name, self.rule, self.arity, self._takes_numbers = name, rule, arity, takes_numbers
        self.summary = inspect.cleandoc(rule.__doc__ or "")
        parameters = inspect.signature(rule).parameters
        self._rule_takes_out = "out" in parameters
        bare = [each.replace(annotation=each.empty) for each in parameters.values()]
        adds_out = takes_out and not self._rule_takes_out
        self.signature = inspect.Signature([*bare, _OUT] if adds_out else bare)
        self.takes_sequence = arity == SEQUENCE
        self.operand_names = [*parameters][: 1 if self.takes_sequence else arity]
        self._runners: dict[tuple[object, ...], Runner] = {}
        self._resolve, self._record = self.resolve, functools.partial(calls.record, self)

        fields = memory.payload(state.Operator, self)
        fields.runtime, fields.arity = compiled.RUNTIME_ADDRESS, arity
        fields.runners, fields.resolve = id(self._runners), id(self._resolve)
        fields.record = id(self._record)
        memory.immortal(self)
        short = name.rpartition(".")[2].lstrip("_")
        doc = f"{short}{self.signature}\n--\n\n{self.summary}"
        self.function: Function = compiled.library.builtins(dispatch.call, short, doc).bound_to(
            self
        )
        self.function.__module__ = "weftline.ops"
        self.__dict__.setdefault(short, self.function)  # Where pickle looks for a builtin.

    def __reduce__(self) -> tuple[Any, ...]:
        return _operator_named, (self.name,)

    def resolve(self, /, *args: Any, **kwargs: Any) -> NDArray:
        """Take a call that has no runner, or whose arguments have to be converted."""
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}(): {error}") from None
        bound.apply_defaults()
        out = bound.arguments.pop("out", None)
        parameters = bound.arguments
        operands = given = [parameters.pop(name) for name in self.operand_names]
        try:
            if self.takes_sequence:
                if getattr(parameters.get("axis"), "ndim", 0):
                    raise TypeError(f"it takes one list of arrays, as in {self.name}([a, b])")
                operands = given = [*given[0]]
            if not (out is None or exchange.is_array(out)):
                raise TypeError(f"out must be an NDArray, got {type(out).__name__}")
            operands = self.convert(given, out)
            outs = [] if out is None else [out]
            runner = self._runner_for(operands, outs, parameters)
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            self._blame(error, operands, out)
        if all(a is b for a, b in zip(operands, given, strict=True)):
            self._remember_call(args, kwargs, runner)
        return runner(*operands, *outs)

    def step(self, *inputs: Layout | None, out: Layout | None = None, **parameters: Any) -> Step:
        operands = [inputs] if self.takes_sequence else inputs
        if out is None:
            return self.rule(*operands, **parameters)
        layouts.common_device([out, *filter(None, inputs)])
        if self._rule_takes_out:
            return self.rule(*operands, out=out, **parameters)
        if "device" in parameters:
            parameters["device"] = parameters["device"] or out.device
        return results.copied_to(out, self.rule(*operands, **parameters))

    def convert(self, given: list[Any], out: Any) -> list[Any]:
        arrays = [each for each in [*given, out] if exchange.is_array(each)]
        device = arrays[0].device if arrays else None
        types = {x.dtype for x in [*given, out] if exchange.is_array(x) or isinstance(x, _NUMPY)}
        floats = np.result_type(layouts.FLOAT32, *(x for x in types if x.kind in "biuf"))
        return [as_operand(each, device, self._takes_numbers, floats) for each in given]

    def _runner_for(
        self, operands: list[Any], outs: list[Any], parameters: dict[str, Any]
    ) -> Runner:
        values = [tuple(x) if type(x) is list else x for x in parameters.values()]
        key = (*map(_kind_of, [*operands, *outs, *values]), *values, len(outs))
        is_plain = all(map(_is_plain, values))
        runner = self._runners.get(key) if is_plain else None
        if runner is None:
            inputs = [None if each is None else exchange.layout_of(each) for each in operands]
            runner = self.step(*inputs, out=outs[0]._layout if outs else None, **parameters).run
            if is_plain:
                self._remember(key, runner)
        return runner

    def _remember_call(self, args: tuple[Any, ...], kwargs: dict[str, Any], runner: Runner) -> None:
        """Under the key of `core/dispatch.py`, if it can find the operands in such a call."""
        passed, has_out = (*args, *kwargs.values()), [*kwargs][-1:] == ["out"]
        values = passed[self.arity : len(passed) - has_out]
        if len(args) >= self.arity and has_out == ("out" in kwargs) and all(map(_is_plain, values)):
            self._remember((*map(_kind_of, passed), *values, tuple(kwargs) or None), runner)

    def _remember(self, key: tuple[object, ...], runner: Runner) -> None:
        if len(self._runners) >= _MOST_RUNNERS:
            self._runners.clear()
        self._runners[key] = runner

    def _blame(self, error: Exception, operands: list[Any], out: object) -> NoReturn:
        """Raise the same kind of error, naming the operator and its operands."""
        described = [*map(_describe, operands[:_MOST_DESCRIBED])]
        described += ["..."] * (len(operands) > _MOST_DESCRIBED)
        described += [] if out is None else [f"out={_describe(out)}"]
        call = f"{self.name.lstrip('_')}({', '.join(described)})"
        if isinstance(error, np.exceptions.AxisError):
            raise np.exceptions.AxisError(f"{call}: {error}") from None
        kind = next(x for x in type(error).__mro__ if x.__module__ == "builtins")
        raise kind(f"{call}: {textwrap.shorten(str(error), 400)}") from None


def _operator_named(name: str) -> Operator:
    return operators[name]


def as_operand(
    value: Any, device: Device | None, takes_numbers: bool = False, floats: DType = layouts.FLOAT32
) -> Any:
    """An NDArray on this device, unless it is one already, or a Python number that may stay one.

    Python's floats become `floats`, so that a list loses nothing beside an array of float64.
    """
    if exchange.is_array(value):
        return value
    if takes_numbers and not isinstance(value, np.generic):
        if value is None:
            return None
        for kind in layouts.NUMBERS:
            if isinstance(value, kind):
                return value if type(value) is kind else kind(value)
    return exchange.copy_in(value, None, device, floats)


def _kind_of(operand: Any) -> object:
    return operand._layout if exchange.is_array(operand) else type(operand)


def _is_plain(value: object) -> bool:
    """Whether whatever is equal to it and has its type means the same. For 0.0 that is not so."""
    if type(value) is tuple:
        return all(type(item) is int or (type(item) is tuple and _is_plain(item)) for item in value)
    return isinstance(value, _PLAIN) or (type(value) is float and value != 0 and value == value)


def _describe(operand: Any) -> str:
    return str(operand._layout) if exchange.is_array(operand) else type(operand).__name__
