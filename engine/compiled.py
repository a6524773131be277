"""Loads the compiled core, and makes its functions callable from Python."""

import ctypes
from pathlib import Path

from weftline.engine.core import (
    admission,
    control,
    parking,
    poison,
    push,
    reclaim,
    state,
    variables,
    waits,
    worker,
)
from weftline.jit import memory
from weftline.jit.lowlevel import Library

library = Library(
    [
        *(push.push, push.push_async, push.push_deletion, waits.drain, waits.await_variables),
        *(worker.serve_native, worker.serve_callables, worker.run_one_queued, worker.complete),
        *(reclaim.serve_as_janitor, reclaim.dismiss_janitor, reclaim.collect, reclaim.describe),
        *(control.open_scheduler, control.free_scheduler, control.is_in_operator),
        *(control.count_operators, control.take_failures),
        *(admission.seal, parking.dismiss, poison.report, variables.deallocate),
    ],
    decided_by=[Path(state.__file__).parent],
)

serve_native = library.callable(worker.serve_native, release_gil=True)
serve_callables = library.callable(worker.serve_callables)
run_one_queued = library.callable(worker.run_one_queued)
complete = library.callable(worker.complete)
serve_as_janitor = library.callable(reclaim.serve_as_janitor)
dismiss_janitor = library.callable(reclaim.dismiss_janitor)
collect = library.callable(reclaim.collect)
describe = library.callable(reclaim.describe)
open_scheduler = library.callable(control.open_scheduler)
free_scheduler = library.callable(control.free_scheduler)
is_in_operator = library.callable(control.is_in_operator)
count_operators = library.callable(control.count_operators)
take_failures = library.callable(control.take_failures)
seal = library.callable(admission.seal)
dismiss = library.callable(parking.dismiss)
report = library.callable(poison.report)

runtime = memory.allocate(state.Runtime)  # `bridge.py` fills in its Python objects.
memory.immortal(runtime)

get_thread_local = memory.python_function("PyThread_tss_get", ctypes.c_ssize_t, ctypes.c_void_p)
set_thread_local = memory.python_function(
    "PyThread_tss_set", ctypes.c_int, ctypes.c_void_p, ctypes.c_ssize_t
)


def _new_thread_local() -> int:
    key: int = memory.python_function("PyThread_tss_alloc", ctypes.c_void_p)()
    if memory.python_function("PyThread_tss_create", ctypes.c_int, ctypes.c_void_p)(key) != 0:
        raise OSError("this process has run out of thread-local keys")
    return key


runtime.thread_key, runtime.operator_key = _new_thread_local(), _new_thread_local()
