"""The CPython and C library functions that compiled code calls.

Only exported functions of the stable ABI and a few public ones beside it are used, never the
layout of an object. All but the C library's and the `PyThread_*` ones need the GIL.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TypeAlias, cast

from weftline.jit.markers import function
from weftline.jit.vocabulary import Pointer, Struct, extern, f64, i32, i64, stack_array, u8

IS_FREE_THREADED = "t" in sys.abiflags
OBJECT_HEADER = object.__basicsize__
Free: TypeAlias = Callable[[object], None]
_FREE_SLOT = 74  # Py_tp_free


class PyObject(Struct):
    """Opaque."""


Maybe: TypeAlias = PyObject | None
"""As a result, None means that an exception is set, unless the function says otherwise."""


class Buffer(Struct):
    """`Py_buffer`."""

    data: Pointer[u8]
    exporter: Maybe
    bytes: i64
    itemsize: i64
    readonly: i32
    ndim: i32
    format: Pointer[u8]
    shape: Pointer[i64]
    strides: Pointer[i64]
    suboffsets: Pointer[i64]
    internal: object


STRIDES_AND_FORMAT = 0x1C  # PyBUF_RECORDS_RO


@function
def payload_of(instance: PyObject) -> object:
    """The struct inside an instance of a class made by `memory.carrier`."""
    return cast(Pointer[u8], instance) + OBJECT_HEADER


@function
def carrier_of(payload: object) -> PyObject:
    return cast(PyObject, cast(Pointer[u8], payload) + -OBJECT_HEADER)


@function
def free_carrier(instance: PyObject) -> None:
    """The last step of a `carrier`'s deallocator."""
    type_ = type_of(instance)
    cast(Free, PyType_GetSlot(type_, _FREE_SLOT))(instance)
    Py_DecRef(type_)


@function
def type_of(instance: PyObject) -> PyObject:
    """Borrowed."""
    type_ = PyObject_Type(instance)
    Py_DecRef(type_)
    return type_


@function
def is_instance(instance: PyObject, wanted: PyObject) -> bool:
    type_ = type_of(instance)
    return type_ is wanted or PyType_IsSubtype(type_, wanted) != 0


@function
def retain(instance: PyObject) -> PyObject:
    Py_IncRef(instance)
    return instance


@function
def succeeded(result: Maybe) -> bool:
    """Drop a call's result, and give whether there was one."""
    Py_DecRef(result)
    return result is not None


@function
def untracked(container: Maybe) -> Maybe:
    """For a new object that can be in no cycle. The collector then spends no time on it."""
    if container is not None:
        PyObject_GC_UnTrack(container)
    return container


@function
def look_up(mapping: PyObject, key: PyObject) -> Maybe:
    """Borrowed from a dict. None, with no exception, if the key is missing or unhashable."""
    value = PyDict_GetItemWithError(mapping, key)
    if value is None:
        PyErr_Clear()
    return value


@function
def as_integer(number: PyObject) -> i64:
    """Of an `int` that is known to fit."""
    return PyLong_AsLongLongAndOverflow(number, stack_array(i32, 1))


@function
def call(callee: PyObject, first: Maybe, second: Maybe = None, third: Maybe = None) -> Maybe:
    """Call with the arguments up to the first None."""
    arguments = stack_array(Maybe, 3)
    arguments[0], arguments[1], arguments[2] = first, second, third
    count = 0 if first is None else 1 if second is None else 2 if third is None else 3
    return PyObject_Vectorcall(callee, arguments, count, None)


@function
def call_with_number(callee: PyObject, first: PyObject, number: i64, third: Maybe = None) -> Maybe:
    boxed = PyLong_FromLongLong(number)
    result = None if boxed is None else call(callee, first, boxed, third)
    Py_DecRef(boxed)
    return result


@function
def value_of(context_variable: PyObject) -> Maybe:
    """Borrowed from the current context. None, with no exception, if it is not set."""
    value = stack_array(Maybe, 1)
    PyContextVar_Get(context_variable, None, value)
    Py_DecRef(value[0])
    return cast(Maybe, value[0])


@function
def take_exception() -> PyObject:
    """The one that is set, with its traceback. It is then set no longer."""
    parts = stack_array(Maybe, 3)  # Type, value and traceback.
    PyErr_Fetch(parts, parts + 1, parts + 2)
    PyErr_NormalizeException(parts, parts + 1, parts + 2)
    if parts[2] is not None:
        PyException_SetTraceback(parts[1], parts[2])
    Py_DecRef(parts[0])
    Py_DecRef(parts[2])
    return cast(PyObject, parts[1])


# fmt: off
@extern
def Py_IncRef(instance: Maybe) -> None: ...
@extern
def Py_DecRef(instance: Maybe) -> None: ...
@extern
def PyObject_Type(instance: PyObject) -> PyObject: ...
@extern
def PyType_IsSubtype(type_: PyObject, base: PyObject) -> i32: ...
@extern
def PyType_GenericAlloc(type_: PyObject, items: i64) -> Maybe: ...
@extern
def PyMethod_New(callee: PyObject, first_argument: PyObject) -> Maybe: ...
@extern
def PyType_GetSlot(type_: PyObject, slot: i32) -> object: ...
@extern
def PyObject_GetAttr(instance: PyObject, name: PyObject) -> Maybe: ...
@extern
def PyObject_GetAttrString(instance: PyObject, name: Pointer[u8]) -> Maybe: ...
@extern
def PyObject_GetItem(container: PyObject, key: PyObject) -> Maybe: ...
@extern
def PyObject_IsInstance(instance: PyObject, types: PyObject) -> i32: ...
@extern
def PyObject_GC_UnTrack(container: PyObject) -> None: ...
@extern
def PyObject_IsTrue(instance: PyObject) -> i32: ...
@extern
def PyObject_Call(callee: PyObject, arguments: PyObject, keywords: Maybe) -> Maybe: ...
@extern
def PyObject_Vectorcall(callee: PyObject, arguments: object, count: i64, names: Maybe) -> Maybe: ...
@extern
def PyCallable_Check(instance: PyObject) -> i32: ...
@extern
def PyObject_GetBuffer(exporter: PyObject, buffer: Buffer, flags: i32) -> i32: ...
@extern
def PyBuffer_Release(buffer: Buffer) -> None: ...

@extern
def PyLong_FromLongLong(value: i64) -> Maybe: ...
@extern
def PyLong_AsLongLongAndOverflow(number: PyObject, overflow: Pointer[i32]) -> i64: ...
@extern
def PyFloat_AsDouble(number: PyObject) -> f64: ...
@extern
def PyBytes_FromStringAndSize(data: object, size: i64) -> Maybe: ...
@extern
def PyBytes_AsString(data: PyObject) -> Pointer[u8]: ...
@extern
def PyTuple_New(size: i64) -> Maybe: ...
@extern
def PyTuple_SetItem(items: PyObject, index: i64, stolen: PyObject) -> i32: ...
@extern
def PyTuple_Size(items: PyObject) -> i64: ...
@extern
def PyTuple_GetItem(items: PyObject, index: i64) -> PyObject: ...
@extern
def PyList_Append(items: PyObject, item: PyObject) -> i32: ...
@extern
def PySequence_Size(items: PyObject) -> i64: ...
@extern
def PySequence_GetItem(items: PyObject, index: i64) -> Maybe: ...
@extern
def PySequence_Tuple(items: PyObject) -> Maybe: ...
@extern
def PyDict_SetItem(mapping: PyObject, key: PyObject, value: PyObject) -> i32: ...
@extern
def PyDict_DelItem(mapping: PyObject, key: PyObject) -> i32: ...
@extern
def PyDict_GetItemWithError(mapping: PyObject, key: PyObject) -> Maybe: ...

@extern
def PyErr_Occurred() -> Maybe: ...
@extern
def PyErr_Clear() -> None: ...
@extern
def PyErr_BadArgument() -> i32: ...
@extern
def PyErr_NoMemory() -> Maybe: ...
@extern
def PyErr_WriteUnraisable(culprit: PyObject) -> None: ...
@extern
def PyErr_SetInterrupt() -> None: ...
@extern
def PyErr_CheckSignals() -> i32: ...
@extern
def PyErr_Fetch(type_: object, value: object, traceback: object) -> None: ...
@extern
def PyErr_NormalizeException(type_: object, value: object, traceback: object) -> None: ...
@extern
def PyErr_Restore(type_: PyObject, value: PyObject, traceback: Maybe) -> None: ...
@extern
def PyException_GetTraceback(exception: PyObject) -> Maybe: ...
@extern
def PyException_SetTraceback(exception: PyObject, traceback: PyObject) -> i32: ...
@extern
def PyException_SetContext(exception: PyObject, context: PyObject) -> None: ...

@extern
def PyContext_CopyCurrent() -> Maybe: ...
@extern
def PyContext_Copy(context: PyObject) -> Maybe: ...
@extern
def PyContext_Enter(context: PyObject) -> i32: ...
@extern
def PyContext_Exit(context: PyObject) -> i32: ...
@extern
def PyContextVar_Get(variable: PyObject, default: Maybe, value: Pointer[Maybe]) -> i32: ...
@extern
def PyEval_GetFrame() -> Maybe:
    """Borrowed. None, with no exception, on a thread that runs no Python code."""
@extern
def PyFrame_GetBack(frame: PyObject) -> Maybe: ...
@extern
def PyFrame_GetCode(frame: PyObject) -> PyObject: ...
@extern
def PyFrame_GetGlobals(frame: PyObject) -> PyObject: ...
@extern
def PyFrame_GetLasti(frame: PyObject) -> i32: ...

@extern
def PyEval_SaveThread() -> object: ...
@extern
def PyEval_RestoreThread(state: object) -> None: ...
@extern
def PyGILState_Ensure() -> i32: ...
@extern
def PyGILState_Check() -> i32: ...
@extern
def PyGILState_GetThisThreadState() -> object: ...
@extern
def PyGILState_Release(state: i32) -> None: ...
@extern
def PyThread_allocate_lock() -> object: ...
@extern
def PyThread_free_lock(lock: object) -> None: ...
@extern
def PyThread_acquire_lock_timed(lock: object, microseconds: i64, interruptible: i32) -> i32: ...
@extern
def PyThread_release_lock(lock: object) -> None: ...
@extern
def PyThread_tss_get(key: object) -> object: ...
@extern
def PyThread_tss_set(key: object, value: object) -> i32: ...

@extern
def malloc(size: i64) -> object: ...
@extern
def calloc(count: i64, size: i64) -> object: ...
@extern
def aligned_alloc(alignment: i64, size: i64) -> object: ...
@extern
def free(memory: object) -> None: ...
@extern
def memcpy(target: object, source: object, size: i64) -> object: ...
@extern
def strlen(string: Pointer[u8]) -> i64: ...
@extern
def memset(target: object, byte: i32, size: i64) -> object: ...
@extern
def clock_gettime(clock: i32, seconds_and_nanoseconds: Pointer[i64]) -> i32: ...
@extern
def nanosleep(seconds_and_nanoseconds: Pointer[i64], remaining: object) -> i32: ...
@extern
def fegetenv(environment: object) -> i32: ...
@extern
def fesetenv(environment: object) -> i32: ...
@extern
def sched_yield() -> i32: ...
# fmt: on
