"""Running a user's `forward` or `backward` as one operator of the engine.

That operator holds the arrays' variables. The body gets aliases with variables of their own, so
what it pushes is ordered among itself alone, and a group makes the operator last until that ends.
"""

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from weftline import engine
from weftline.engine import hooks
from weftline.ops import compiled, contexts, exchange, layouts, random, storage
from weftline.ops.custom.interface import CustomOp
from weftline.ops.ndarray import NDArray
from weftline.ops.steps import Call

SESSION = layouts.dense((), layouts.BOOL, None)

Arrays = list[NDArray]

# A waiting body keeps its thread. Were a nested operator to queue behind all the outer ones, each
# of those would start, wait for its own, and keep one more. So the depth is its priority.
_depth: ContextVar[int] = ContextVar("weftline.custom_depth", default=0)


class _Session:
    """It is not the Var itself, which a profile may keep."""

    def __init__(self, instance: CustomOp) -> None:
        self.instance, self.__engine_var__ = instance, engine.Var("custom operator", poison=False)


def new_session(instance: CustomOp) -> NDArray:
    """An array that carries an instance through a graph. Its calls write it, and so take turns."""
    return storage.allocate(SESSION, "resource:custom", _Session(instance))


class Body(NamedTuple):
    title: str  # In a profile, where what it pushes is listed under this.
    call: Callable[[CustomOp, Arrays, Arrays, Arrays], object]  # What it reads, updates and fills.
    required: Sequence[str | None]  # How to name each array that it must fill, if it must.
    is_train: bool


def push(
    name: str, body: Body, session: NDArray, read: Arrays, states: Arrays, results: Arrays
) -> None:
    """Or tell the trace."""
    arrays = [*read, *states, *results]
    work = Call(
        name=name,
        inputs=[each._layout for each in arrays],
        result=SESSION,
        has_out=True,
        updates=range(len(read), len(arrays)),
        function=functools.partial(_push, body, len(read), len(read) + len(states)),
    )
    work.step().run(*arrays, session)


def _push(
    body: Body, first_state: int, first_result: int, name: str, *operands: NDArray
) -> NDArray:
    *arrays, session = operands
    read, states, results = (
        arrays[:first_state],
        arrays[first_state:first_result],
        arrays[first_result:],
    )
    instance = session._holder.instance  # type: ignore[attr-defined]
    engine.push(
        functools.partial(
            _run, body, instance, random.stream.get().branch(), read, states, results
        ),
        reads=[*read, *states],
        writes=[*states, *results, session],
        device=results[0].device,
        name=hooks.described(name, custom=body.title),
        priority=_depth.get(),
        nbytes=sum(each.nbytes for each in results),
    )
    return session


def _run(
    body: Body,
    instance: CustomOp,
    stream: random.Stream,
    read: Arrays,
    states: Arrays,
    results: Arrays,
) -> None:
    aliases = [*map(_alias, results)]
    # The engine gives each run a context of its own, so none of these needs to be reset.
    contexts.recording.set(None)
    contexts.training.set(body.is_train)
    random.stream.set(stream.branch())  # Each replay of a capture gets another.
    _depth.set(_depth.get() + 1)
    try:
        with engine.Group():
            for each in aliases:  # What a body leaves out of an array must not be garbage.
                exchange.clear(each)
            inputs = [_alias(each, may_write=False) for each in read]
            body.call(instance, inputs, [*map(_alias, states)], [*aliases])
    except engine.OperatorError as error:
        cause = _cause_of(error)
    else:
        return _check_filled(body, instance, aliases)
    raise cause


def _alias(array: NDArray, *, may_write: bool = True) -> NDArray:
    like = array._layout
    layout = layouts.strided(like.shape, like.strides, like.dtype, like.device, may_write)
    return compiled.view(layout, 0, array, engine.Var())  # type: ignore[no-any-return]


def _cause_of(error: engine.OperatorError) -> BaseException:
    """The waiter is to find the original exception, however deep in custom operators it arose."""
    cause = error.__cause__ or error
    if cause is not error:
        for each in (error, *error.others):
            cause.add_note(f"Inside the custom operator: {each}")
    return cause


def _check_filled(body: Body, instance: CustomOp, aliases: Arrays) -> None:
    for name, alias in zip(body.required, aliases, strict=True):
        (variable,) = engine.vars_of(alias)
        if name is not None and variable.version == 0:
            raise engine.EngineError(
                f"{type(instance).__name__} did not assign {name}; use self.assign, or write into "
                "the array with [:] = rather than replace it in the list"
            )
