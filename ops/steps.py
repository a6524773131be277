"""`Step`: what an operator does with operands of certain layouts, worked out once.

A step pushes one kernel, makes a view, or runs other steps. Making it checks all that can be
checked, so running it raises nothing but the engine's own refusals.
"""

from __future__ import annotations

import abc
import ctypes
import dataclasses
import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from weftline import engine
from weftline.engine import hooks
from weftline.jit import Kernel, memory
from weftline.ops import compiled, contexts, storage
from weftline.ops.core import state
from weftline.ops.gpu import kernels
from weftline.ops.layouts import Layout

if TYPE_CHECKING:
    from weftline.ops.ndarray import NDArray

Runner: TypeAlias = Callable[..., "NDArray"]
Range: TypeAlias = tuple[int, int]

ANY_INTEGER: Range = (-(2**63), 2**63 - 1)
_MOST_LISTED = 8

_is_interim = ContextVar("weftline.interim", default=False)


class Step(NamedTuple):
    result: Layout
    run: Runner  # Takes the operands, and then `out` if the step was made for one.


@dataclasses.dataclass(eq=False, kw_only=True)
class Work(abc.ABC):
    """What a step pushes, as a graph sees it. A changed copy gives a step that differs likewise."""

    name: str
    inputs: Sequence[Layout]
    result: Layout
    has_out: bool = False
    updates: Sequence[int] = ()  # The positions of inputs that it also writes.

    @property
    def fills_either(self) -> bool:
        """Whether it writes all of its result, and can do so in a new array or in `out`."""
        return False

    @abc.abstractmethod
    def step(self) -> Step: ...


@dataclasses.dataclass(eq=False, kw_only=True)
class Launch(Work):
    """A kernel that a graph cannot see into."""

    kernel: Kernel
    settings: Any
    is_partial: bool = False
    is_scratch: bool = False
    overwrites: int = 0
    detour: Runner | None = None
    lane: str = "compute"

    @property
    def fills_either(self) -> bool:
        return not self.is_partial

    def step(self) -> Step:
        return kernel_step(
            *(self.name, self.kernel, self.settings, self.result, self.inputs),
            has_out=self.has_out,
            is_partial=self.is_partial,
            updates=len(self.updates),
            overwrites=self.overwrites,
            detour=self.detour,
            is_scratch=self.is_scratch,
            lane=self.lane,
        )


@dataclasses.dataclass(eq=False, kw_only=True)
class Call(Work):
    """`function(name, *operands)`, which gives the result. A graph never merges two of these."""

    function: Runner

    def step(self) -> Step:
        return traced_as(self, Step(self.result, functools.partial(self.function, self.name)))


class _Plan(memory.carrier(state.Plan)):  # type: ignore[misc]
    """It holds the objects that its struct borrows."""

    __slots__ = ("held", "work")


def view_step(result: Layout, offset: int = 0) -> Step:
    return Step(result, functools.partial(compiled.view, result, offset))


def chain(first: Step, *rest: Step) -> Step:
    """Each step takes the result of the one before."""
    if not rest:
        return first
    run_first, (result, run_rest) = first.run, chain(*rest)
    return Step(result, lambda *operands: run_rest(run_first(*operands)))


def followed_by(first: Step, last: Step) -> Step:
    """Like `chain`, for a first step of one operand and a last that may take `out`."""
    run_first, run_last = first.run, last.run
    return Step(last.result, lambda operand, *out: run_last(run_first(operand), *out))


def plan_of(step: Step) -> _Plan | None:
    """If all that the step does is to push one kernel."""
    owner = getattr(step.run, "__self__", None)
    return owner if isinstance(owner, _Plan) else None


def traced_as(work: Work, step: Step) -> Step:
    """The same step, which a trace takes for this one piece of work, whatever it pushes."""
    if (plan := plan_of(step)) is not None:
        plan.work, memory.payload(state.Plan, plan).work = work, id(work)
        return step

    def run(*operands: Any) -> NDArray:
        trace = contexts.tracing.get()
        return step.run(*operands) if trace is None else trace(work, *operands)

    return Step(step.result, run)


def interim() -> contexts.Setting:
    """Steps that are made in the `with` block only prepare for their operator's last one.

    A profile adds their time to that one's, and lists their results as its scratch space.
    """
    return contexts.Setting({_is_interim: True})


def allocation(name: str, result: Layout) -> Work:
    """A new array that has no value yet."""
    return Call(name=name, inputs=(), result=result, function=storage.allocator(result))


def kernel_step(
    name: str,
    kernel: Kernel,
    settings: Any,
    result: Layout,
    inputs: Sequence[Layout],
    *,
    has_out: bool = False,
    is_partial: bool = False,
    is_scratch: bool = False,
    may_overwrite: bool = False,
    updates: int = 0,
    overwrites: int = 0,
    ranges: Sequence[Range] = (),
    detour: Runner | None = None,
    lane: str = "compute",
) -> Step:
    """Push `kernel(task)`, whose `begin(task)` gives the struct `settings`, or None.

    A kernel that `is_partial` may leave some of `out` as it is. It `updates` its first so many
    inputs as well, and `overwrites` the first so many of those, which are dense, unread.
    `ranges` has the values allowed to each input that is an `int`. `detour` takes over any call in
    which one is outside them, or in which `out` overlaps an input. See `core.state.Plan`.
    """
    device = next((x.device for x in (result, *inputs) if x.is_on_gpu), result.device)
    gpu = kernels.card_for(name, kernel, device)
    title = hooks.described(name, shapes=_shapes_of(inputs, result))
    if _is_interim.get():
        title, is_scratch = hooks.described(title, interim=True), True
    options: dict[str, object] = {"args": None, "nbytes": None, "name": title}
    if device is not engine.cpu(0) or lane != "compute":
        options |= {"device": device, "lane": lane}
    objects = {
        "kernel": kernel,
        "option_names": tuple(options),
        "option_values": tuple(options.values()),
        "layout": result,
        "owner": hooks.described(f"resource:temp_space ({name})", name) if is_scratch else name,
        "detour": detour or _refuse_integer,
    }
    owner, bounds = _Plan(), memory.allocate_array(state.Bounds, 1 + len(inputs))
    owner.held, plan = (objects, settings, bounds), memory.payload(state.Plan, owner)
    for field, instance in objects.items():
        setattr(plan, field, id(instance))
    plan.runtime, plan.pool = compiled.RUNTIME_ADDRESS, storage.pool_address(result.device)
    plan.settings, plan.gpu = 0 if settings is None else ctypes.addressof(settings), gpu
    plan.nbytes = result.nbytes if result.is_dense and not is_partial else -1
    plan.has_out, plan.may_overwrite, plan.updates = has_out, may_overwrite, updates
    plan.inputs, plan.overwrites = len(inputs), overwrites
    ranges = [ANY_INTEGER, *(ranges or [ANY_INTEGER] * len(inputs))]
    for each, layout, allowed in zip(bounds, [result, *inputs], ranges, strict=True):
        each.least, each.most = allowed if layout.weak else layout.span
    plan.bounds = ctypes.addressof(bounds)
    work = Launch(
        name=name,
        inputs=inputs,
        result=result,
        has_out=has_out,
        updates=range(updates),
        kernel=kernel,
        settings=settings,
        is_partial=is_partial,
        is_scratch=is_scratch,
        overwrites=overwrites,
        detour=detour,
        lane=lane,
    )
    return traced_as(work, Step(result, compiled.launcher.bound_to(owner)))


def settings_of(struct: type, **fields: object) -> Any:
    settings = memory.allocate(struct)
    for name, value in fields.items():
        getattr(settings, name)  # A misspelled name would quietly become an attribute.
        setattr(settings, name, value)
    return settings


def _shapes_of(inputs: Sequence[Layout], result: Layout) -> str:
    listed = [*map(str, inputs[:_MOST_LISTED]), *["..."] * (len(inputs) > _MOST_LISTED)]
    return f"{', '.join(listed)} -> {result}".lstrip()


def _refuse_integer(*operands: object) -> NDArray:
    largest = max((each for each in operands if isinstance(each, int)), key=abs)
    raise OverflowError(f"Python integer {largest} does not fit in 64 bits")
