"""Hands the compiled core the Python objects that it compares with and calls."""

from typing import NoReturn

from weftline.engine import (
    arrays,
    capturing,
    compiled,
    dependencies,
    endings,
    explanations,
    forking,
    futures,
    graphs,
    hooks,
    ownership,
    probes,
    shuffling,
    threads,
    tuner,
    unstarted,
    waiting,
    workers,
)
from weftline.engine.asynchronous import Done
from weftline.engine.core import refusals
from weftline.engine.core.parameters import Parameters
from weftline.engine.engines import Engine, all_open
from weftline.engine.errors import CancelledError, DeadlockError, EngineError
from weftline.engine.groups import Group
from weftline.engine.ledger import FailureHandle, open_group
from weftline.engine.naming import name_of, wrappers
from weftline.engine.native import Native
from weftline.engine.options import in_nanoseconds
from weftline.engine.variables import Var, parts_of
from weftline.jit import BoundKernel, Kernel, memory
from weftline.jit.kernels import known_address

_REFUSALS: dict[int, tuple[type[Exception], str]] = {
    refusals.BAD_CALL: (
        TypeError,
        "push takes fn, then optionally reads and writes, then keywords; "
        "an operator's arguments go in args=(...)",
    ),
    refusals.BAD_KEYWORD: (
        TypeError,
        "unexpected keyword argument {0!r} for a push, which takes "
        f"{', '.join(Parameters.__annotations__)}; "
        "an operator's own arguments go in args=(...), or in a functools.partial",
    ),
    refusals.REPEATED_KEYWORD: (TypeError, "push got multiple values for argument {0!r}"),
    refusals.NOT_CALLABLE: (
        TypeError,
        "expected a callable, a kernel or a Native, got {type}; "
        "if that is the result of f(x), pass f itself, and args=(x,)",
    ),
    refusals.NOT_PYTHON: (TypeError, "expected a Python callable here, got {0!r}"),
    refusals.BAD_ARGS: (TypeError, "args must be a tuple or list, got {type}; for one, write (x,)"),
    refusals.TAKES_NO_ARGS: (TypeError, "{0!r} already has its arguments, so it takes no args"),
    refusals.BAD_PRIORITY: (TypeError, "priority must be an integer, got {0!r}"),
    refusals.HUGE_PRIORITY: (ValueError, "priority must fit in 32 bits, got {0!r}"),
    refusals.BAD_NAME: (TypeError, "name must be a string or None, got {type}"),
    refusals.DELETED: (EngineError, "{0!r} was deleted"),
    refusals.BAD_NBYTES: (TypeError, "nbytes must be an integer, got {0!r}"),
    refusals.WRONG_NBYTES: (ValueError, "nbytes must be from 0 to 2**48, got {0!r}"),
    refusals.CAPTURING: (EngineError, capturing.REFUSAL),
    refusals.CLOSED: (EngineError, "the engine is closed"),
    refusals.EXITING: (CancelledError, "the process is exiting, and its work has been cancelled"),
    refusals.FORKED: (EngineError, waiting.FORKED),
    refusals.ON_A_GPU: (ValueError, "this kernel's arrays are on {0}, so it can run only there"),
    refusals.ON_THE_HOST: (
        ValueError,
        "this kernel's arrays are on the host, so it cannot run on {0}; "
        "give it ops.array(a, device={0})",
    ),
    refusals.WAITS_FOR_ITSELF: (
        DeadlockError,
        "an operator cannot wait for all of its engine's work, which includes itself",
    ),
}


def _refuse(culprit: object, reason: int) -> NoReturn:
    exception, message = _REFUSALS[reason]
    raise exception(message.format(culprit, type=type(culprit).__name__))


def wait(*, write: object = False, timeout: float | None = None) -> tuple[bool, int]:
    """Reads the keywords of `wait`, and is named so that Python's complaints are about that."""
    return bool(write), in_nanoseconds(timeout)


def _rouse_workers() -> None:
    for engine in all_open():
        for crew in engine._pools.crews():
            if crew.duty.loop is not compiled.serve_native:
                compiled.rouse(crew.address)


def _do_nothing() -> None:
    pass


def connect() -> None:
    compiled.runtime.known = known_address()
    compiled.runtime.interned_keywords[:] = [*map(id, Parameters.__annotations__)]
    objects = {
        "var_type": Var,
        "kernel_type": Kernel,
        "bound_type": BoundKernel,
        "native_type": Native,
        "done_type": Done,
        "handle_type": FailureHandle,
        "future_type": futures.Future,
        "tuple_type": tuple,
        "list_type": list,
        "str_type": str,
        "empty_tuple": (),
        "base_name": "base",
        "module_name": "__name__",
        "default_lane": workers.LANES[0],
        "keywords": {name: at for at, name in enumerate(Parameters.__annotations__)},
        "array_variables": arrays.by_root,
        "forced_tuning": tuner._forced,
        "unstarted_types": unstarted.RESULT_TYPES,
        "is_wrapper": wrappers,
        "group": open_group,
        "scope": hooks._scope,
        "owner_scope": hooks.owner_scope,
        "refuse": _refuse,
        "refuse_unstarted": unstarted.refuse,
        "route": Engine._route,
        "adopt": ownership.adopt,
        "end_forked_child": endings.end_forked_child,
        "do_nothing": _do_nothing,
        "rouse_workers": _rouse_workers,
        "number_thread": threads.number_thread,
        "vars_of": dependencies.vars_of,
        "holders_in": dependencies.holders_in,
        "parts_of": parts_of,
        "unwrap": dependencies.unwrap,
        "attach_variables": dependencies.attach_variables,
        "with_results": futures.with_results,
        "name_of": name_of,
        "name_in_scope": hooks._name_in_scope,
        "meet_group": Group._meet,
        "capturing": capturing.current,
        "record": graphs.record,
        "make_probe": probes.make_probe,
        "prepare_thread": workers.prepare,
        "deliver": Engine._deliver,
        "wait_watchfully": waiting.wait_watchfully,
        "await_turn": shuffling.await_turn,
        "time_out": explanations.time_out,
        "after_inline": Engine._after_inline,
        "serve_inline": Engine._serve_inline,
        "read_wait_options": wait,
        "conclude_wait": Engine._conclude_wait,
    }
    memory.pin(compiled.runtime, objects)
    forking.watch()
    endings.watch()
