"""`Symbol`, and the functions and methods that make one, which derive from the declarations."""

from __future__ import annotations

import inspect
import operator as python
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from weftline.engine import Device
from weftline.ops.custom.definitions import Definition
from weftline.ops.declaration import Operator
from weftline.ops.graph import trees
from weftline.ops.layouts import as_dtype, as_shape
from weftline.ops.ndarray import NDArray
from weftline.ops.sym import binding, vertices
from weftline.ops.sym.executors import Executor
from weftline.ops.sym.vertices import Applied, CustomVertex, Output, Variable, label_for
from weftline.ops.typed_syntax import TypedSyntax

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_NAME = inspect.Parameter("name", inspect.Parameter.KEYWORD_ONLY, default=None)


class Symbol(TypedSyntax):
    """An expression with one or more outputs. It has an array's operators and methods."""

    __module__ = "weftline.ops.sym"
    __slots__ = ("_is_group", "_outputs")
    __array_ufunc__ = None
    __hash__ = object.__hash__

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...  # `attach_methods` adds the operators.

    def __init__(self, outputs: Iterable[Output]) -> None:
        self._outputs = tuple(outputs)
        self._is_group = len(self._outputs) > 1

    @property
    def name(self) -> str | None:
        """The user's, or a generated one such as "dot0". A group has none."""
        first, *others = {output.vertex for output in self._outputs}
        return None if others else str(first.label)

    @property
    def T(self) -> Symbol:
        """The symbol with its axes reversed."""
        return self.transpose()

    def list_arguments(self) -> list[str]:
        """The names of its variables, in the order in which `bind` takes a list of arrays."""
        return vertices.variables_in(vertices.in_order(self._outputs))[0]

    def list_auxiliary_states(self) -> list[str]:
        """The names of the variables that custom operators update."""
        return vertices.variables_in(vertices.in_order(self._outputs))[1]

    def list_outputs(self) -> list[str]:
        """The names of its outputs, such as "dot0_output"."""
        return [vertex.output_name(position) for vertex, position in self._outputs]

    def bind(
        self,
        device: Device,
        args: Any,
        args_grad: Any = None,
        grad_req: Any = "write",
        aux_states: Any = None,
    ) -> Executor:
        """An executor on these arrays, which it shares. Each collection is a dict or a list.

        Only an argument that has an array in `args_grad` gets a gradient. Auxiliary states that
        are left out are zeros.
        """
        return binding.bind(self._outputs, device, args, args_grad, grad_req, aux_states)

    def simple_bind(
        self,
        device: Device,
        grad_req: Any = "write",
        type_dict: Mapping[str, Any] | None = None,
        **shapes: Any,
    ) -> Executor:
        """An executor on new arrays of zeros, float32 unless `type_dict` says otherwise."""
        return binding.allocate(self._outputs, device, grad_req, type_dict or {}, shapes)

    def reshape(self, *shape: Any, name: str | None = None) -> Symbol:
        """As `sym.reshape`, with the shape as one argument or several."""
        return _applied(NDArray.reshape, "reshape", (self, *shape), {}, name)

    def transpose(self, *axes: Any, name: str | None = None) -> Symbol:
        """As `sym.transpose`, with the axes as one argument or several."""
        return _applied(NDArray.transpose, "transpose", (self, *axes), {}, name)

    def __getitem__(self, key: Any) -> Symbol:
        """An output of a group, by its position or name. Any other symbol indexes its array."""
        if isinstance(key, str):
            if key not in (names := self.list_outputs()):
                raise KeyError(f"{key!r} is not among the outputs {names}")
            return type(self)([self._outputs[names.index(key)]])
        if self._is_group:
            return type(self)([self._outputs[python.index(key)]])
        return _applied(python.getitem, "index", (self, key), {}, None)

    def __iter__(self) -> Iterator[Symbol]:
        return (type(self)([output]) for output in self._outputs)

    def __divmod__(self, other: Any) -> tuple[Symbol, Symbol]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Symbol, Symbol]:
        return other // self, other % self

    def __bool__(self) -> NoReturn:
        raise TypeError("a symbol has no value to branch on; use sym.where")

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("a symbol has no values; use the operators of ops.sym, and bind it")

    def __repr__(self) -> str:
        return f"<Symbol {self.name or ', '.join(self.list_outputs())}>"

    def _only_output(self) -> Output:
        if len(self._outputs) > 1:
            raise ValueError(f"{self!r} has {len(self._outputs)} outputs; pick one with [i]")
        return self._outputs[0]


def var(*args: Any, **kwargs: Any) -> Symbol:
    """`var(name, shape=None, dtype=None)` is a variable, for `bind` to give an array.

    `shape` and `dtype` are for `simple_bind`. Of a symbol, `var` is the variance, as in `ops`.
    """
    first = args[0] if args else kwargs.get("a")
    function = Symbol.var if isinstance(first, Symbol) else _variable  # type: ignore[attr-defined]
    return function(*args, **kwargs)


def _variable(name: str, shape: Any = None, dtype: Any = None) -> Symbol:
    if not (isinstance(name, str) and name):
        raise TypeError(f"a variable needs a name, got {name!r}")
    shape, dtype = (
        None if shape is None else as_shape(shape),
        None if dtype is None else as_dtype(dtype),
    )
    return Symbol([Output(Variable(label_for(name, ""), (), shape, dtype))])


def Group(symbols: Iterable[Symbol]) -> Symbol:
    """One symbol with the outputs of all these."""
    members = [*symbols]
    if not members or not all(isinstance(each, Symbol) for each in members):
        raise TypeError("a group takes a sequence of one or more symbols")
    group = type(members[0])(output for each in members for output in each._outputs)
    group._is_group = True
    return group


def Custom(*inputs: Symbol, op_type: str, name: str | None = None, **params: Any) -> Symbol:
    """As `ops.Custom`. An input or state left out becomes the variable "<name>_<its own>"."""
    named = {key: params.pop(key) for key, value in [*params.items()] if isinstance(value, Symbol)}
    if not all(isinstance(each, Symbol) for each in inputs):
        raise TypeError(f"the inputs of sym.Custom(op_type={op_type!r}) must be symbols")
    definition, label = Definition(op_type, params), label_for(name, "custom")
    given = zip(
        [*definition.inputs, *definition.states], definition.arrange(inputs, named), strict=True
    )
    symbols = [var(f"{label}_{own}") if symbol is None else symbol for own, symbol in given]
    vertex = CustomVertex(label, [each._only_output() for each in symbols], definition)
    if not all(isinstance(x.vertex, Variable) for x in vertex.inputs[len(definition.inputs) :]):
        raise TypeError(f"an auxiliary state of {op_type!r} must be a variable")
    return _kind_of(symbols)(Output(vertex, at) for at in range(len(definition.outputs)))


def function_for(operator: Operator, spelling: str) -> Callable[..., Symbol]:
    parameters = [x for x in operator.signature.parameters.values() if x.name != "out"]
    signature = inspect.Signature(parameters)

    def function(*args: Any, name: str | None = None, **kwargs: Any) -> Symbol:
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"sym.{spelling}(): {error}") from None
        needs_device = "device" in signature.parameters and given.get("device") is None
        return _applied(operator.function, spelling, args, kwargs, name, needs_device)

    function.__name__ = function.__qualname__ = spelling
    function.__doc__, function.__module__ = operator.summary, "weftline.ops.sym"
    function.__signature__ = inspect.Signature([*parameters, _NAME])  # type: ignore[attr-defined]
    return function


def attach_methods(operator: Operator) -> None:
    """There are no forms in place, so `a += b` makes a new symbol."""
    if not (operator.is_method or operator.syntax):
        return
    function = function_for(operator, operator.name)
    if operator.is_method:
        setattr(Symbol, operator.name, function)
    if operator.syntax:
        setattr(Symbol, f"__{operator.syntax}__", function)
    if operator.syntax and operator.arity == 2 and operator.syntax not in _COMPARISONS:
        setattr(Symbol, f"__r{operator.syntax}__", lambda right, left: function(left, right))


def _applied(
    function: Callable[..., NDArray],
    kind: str,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    name: str | None,
    needs_device: bool = False,
) -> Symbol:
    symbols: list[Symbol] = []
    arguments = trees.outline_of((args, kwargs), Symbol, symbols)
    inputs = [each._only_output() for each in symbols]
    vertex = Applied(label_for(name, kind), inputs, function, arguments, needs_device)
    return _kind_of(symbols)([Output(vertex)])


def _kind_of(symbols: Sequence[Symbol]) -> type[Symbol]:
    """A subclass is passed on."""
    return type(symbols[0]) if symbols else Symbol
