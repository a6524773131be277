"""`Var`: the token by which operators depend on one another."""

from collections.abc import Callable
from typing import Any, NoReturn, Self

from weftline.engine import compiled
from weftline.engine.core import layers
from weftline.engine.core.state import SPLIT, Variable
from weftline.engine.core.variables import deallocate_var
from weftline.jit import memory

left_in_parent: set[int] = set()  # The identities that engines had before a fork.


class Var(compiled.carrier(Variable, deallocate_var, "writes_pushed")):  # type: ignore[misc]
    """A dependency token. It holds no data: it stands for whatever its operators agree on.

    An `empty` variable has no value until it is first written, so if that write fails, reading it
    keeps failing. With `poison=False` a failure never passes through it.
    """

    __module__ = "weftline.engine"
    __slots__ = ("__weakref__", "_name", "_parts")
    _name: str | None
    _parts: "tuple[Var, ...]"  # Once it is SPLIT.

    def __new__(cls, name: str | None = None, *, empty: bool = False, poison: bool = True) -> Self:
        if name is not None and not isinstance(name, str):
            raise TypeError(f"a variable's name is a string or None, got {type(name).__name__}")
        if cls is not Var and (cls.__eq__, cls.__hash__) != (Var.__eq__, Var.__hash__):
            raise TypeError("a Var is equal only to itself, so a subclass cannot change that")
        var: Self = super().__new__(cls)
        var._name = name
        if empty or not poison:
            state = state_of(var)
            state.is_empty, state.is_immune = bool(empty), not poison
        return var

    @property
    def name(self) -> str | None:
        """What messages and profiles call it, if it was given a name."""
        return getattr(self, "_name", None)  # `empty_var` leaves it unset.

    @property
    def version(self) -> int:
        """The number of writes that have succeeded."""
        return int(state_of(self).version)

    @property
    def ready(self) -> bool:
        """Whether no write is pending."""
        states = map(state_of, parts_of(self))
        return not any(x.pending_writes and x.engine not in left_in_parent for x in states)

    def __repr__(self) -> str:
        return f"<Var at {id(self):#x}>" if self.name is None else f"<Var {self.name!r}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Var cannot be copied or pickled: the copy would order nothing")


empty_var: Callable[[], Var] = compiled.library.builtins(
    layers.empty_var, "empty_var", "empty_var()\n--\n\n`Var(empty=True)`, many times faster."
).bound_to(Var)


def state_of(var: Var) -> Any:
    return memory.payload(Variable, var)


def parts_of(var: Var) -> tuple[Var, ...]:
    """The variables that it stands for now: itself, unless a partition has split it."""
    parts: tuple[Var, ...] = (var,)
    while any(state_of(part).engine == SPLIT for part in parts):
        nested = (part._parts if state_of(part).engine == SPLIT else (part,) for part in parts)
        parts = tuple(dict.fromkeys(part for each in dict.fromkeys(nested) for part in each))
    return parts
