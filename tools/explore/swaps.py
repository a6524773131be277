"""Everything in which the explored core differs from the real one."""

from types import ModuleType

from weftline.engine.core import (
    arena,
    forkjoin,
    leftovers,
    pacing,
    parking,
    placement,
    reclaim,
    sync,
)
from weftline.jit import cpython as py
from weftline.jit.markers import Compilable
from weftline.tools.explore.model import blocking, clock, interpreter, memory

STAND_INS: dict[object, Compilable] = {
    sync.acquire: blocking.acquire,
    sync.release: blocking.release,
    sync.back_off: blocking.back_off,
    sync.pause: blocking.pause,
    sync.offer_core: blocking.offer_core,
    sync.nap: blocking.nap,
    sync.new_parker: blocking.new_parker,
    sync.free_parker: blocking.free_parker,
    sync.park: blocking.park,
    sync.park_for: blocking.park_for,
    sync.unpark: blocking.unpark,
    sync.now: clock.now,
    sync.time_of_day: clock.time_of_day,
    pacing.note_wait: interpreter.ignore,  # No case has enough operators for a worker to pause.
    py.malloc: memory.malloc,
    py.calloc: memory.calloc,
    py.aligned_alloc: memory.aligned_alloc,
    py.free: memory.free,
    py.memcpy: memory.memcpy,
    py.memset: memory.memset,
    py.fegetenv: interpreter.succeed,
    py.fesetenv: interpreter.succeed,
    py.Py_IncRef: interpreter.ignore,
    py.Py_DecRef: interpreter.ignore,
    py.PyEval_SaveThread: interpreter.nothing,
    py.PyEval_RestoreThread: interpreter.ignore,
    py.PyErr_CheckSignals: interpreter.zero,
    py.PyErr_Clear: interpreter.nothing,
    py.PyLong_FromLongLong: interpreter.box,
    py.as_integer: interpreter.unbox,
    py.PyObject_Vectorcall: interpreter.call,
    py.PyTuple_Size: interpreter.tuple_size,
    py.PyTuple_GetItem: interpreter.tuple_item,
    py.PyDict_SetItem: interpreter.insert,
    py.value_of: interpreter.value_of,
    py.PyThread_tss_get: interpreter.get_thread_local,
    py.PyThread_tss_set: interpreter.set_thread_local,
}

CONSTANTS: dict[tuple[ModuleType, str], object] = {
    (arena, "LARGEST_POOLED"): 0,  # Each operator is a block of its own, so stale uses are caught.
    (forkjoin, "MAX_THREADS"): 4,
    (parking, "_LOOKS_BETWEEN_YIELDS"): 1,
    (placement, "_IS_LINUX"): False,  # The simulated machine has no cores to move between.
    (reclaim, "IS_FREE_THREADED"): True,
    (leftovers, "_IS_NEEDED"): False,  # The simulated objects have no reference counts.
}
