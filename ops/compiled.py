"""Loads the compiled part of `ops`, and hands it the Python objects that it needs."""

import ctypes
from pathlib import Path
from typing import Any

import numpy as np

from weftline import engine
from weftline.jit import Kernel, arguments, kernels, memory
from weftline.jit.cpython import OBJECT_HEADER
from weftline.jit.lowlevel import Library
from weftline.ops import contexts
from weftline.ops.core import (
    arrays,
    dispatch,
    launch,
    pieces,
    pool,
    state,
    syntax,
    tasks,
    transposing,
)

library = Library(
    [
        *(
            dispatch.call,
            launch.launch,
            pool.empty,
            pool.empty_all,
            pieces.locate,
            transposing.transpose,
        ),
        *(syntax.forward, syntax.reflected, syntax.in_place),
        *(arrays.allocate, arrays.view, arrays.address, arrays.awaits_replay, arrays.deallocate),
        arrays.claim,
        *(tasks.open_task, tasks.close_task, tasks.deallocate),
    ],
    decided_by=[Path(state.__file__).parent],
)

ArrayCarrier: Any = memory.carrier(
    state.Array,
    deallocator=library.address(arrays.deallocate),
    shows=("layout", "holder", "offset"),
    is_sealed=True,
)
_Task = memory.carrier(state.Task, deallocator=library.address(tasks.deallocate), is_sealed=True)
arguments.pass_as_struct(_Task, state.Task)

_owner = memory.carrier(state.Runtime)()
memory.immortal(_owner)
runtime, RUNTIME_ADDRESS = memory.payload(state.Runtime, _owner), id(_owner) + OBJECT_HEADER
memory.pin(
    runtime,
    {
        "none": None,
        "var_type": engine.Var,
        "task_type": _Task,
        "int_type": int,
        "float_type": float,
        "tuple_type": tuple,
        "operand_types": (float, int, np.ndarray, np.generic, list, tuple),
        "not_implemented": NotImplemented,
        "out_name": "out",
        "out_keyword": ("out",),
        "push": engine.push,
        "empty_var": engine.hooks.empty_var,
        "capturing": engine.hooks.capturing,
        "recording": contexts.recording,
        "tracing": contexts.tracing,
    },
)
runtime.open_task = library.address(tasks.open_task)
runtime.close_task = library.address(tasks.close_task)
runtime.locate = library.address(pieces.locate)
runtime.transpose = library.address(transposing.transpose)

allocate = library.builtins(arrays.allocate, "allocate").bound_to(_owner)
view = library.builtins(arrays.view, "view").bound_to(_owner)
claim = library.builtins(arrays.claim, "claim").bound_to(_owner)
address = library.builtins(arrays.address, "address").bound_to(_owner)
awaits_replay = library.builtins(arrays.awaits_replay, "awaits_replay").bound_to(_owner)
launcher = library.builtins(launch.launch, "launch")
EMPTY_ALL_POOLS = library.address(pool.empty_all)
empty_pool = library.callable(pool.empty, release_gil=True)


def entry_of(kernel: Kernel) -> tuple[int, object]:
    """Where a kernel of a task starts, and what keeps it there. This compiles it if need be."""
    new = memory.python_function("PyType_GenericAlloc", *[ctypes.py_object] * 2, ctypes.c_ssize_t)
    bound = kernel.bind(new(_Task, 0))
    return kernels.entry_of(bound), bound
