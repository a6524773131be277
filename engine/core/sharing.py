"""Without the GIL: letting whichever thread drops an object last be the one to free it.

Free-threaded CPython counts the references of an object's creator apart from all others. When
another thread drops one of those, CPython 3.14 leaves the object for its creator to free, the next
time that runs Python code. A parked worker or a blocked pusher may not do so for hours, and so
would keep large arguments alive, or a dropped `done` from failing its operator.

So the creator gives up its claim on what it hands over. It moves its count to the shared one, as if
another thread had taken that many references and it had dropped its own. CPython itself ends up
doing the same to such an object. With the GIL, nothing here is compiled.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Annotated, TypeAlias, cast

from weftline.engine.core import contexts
from weftline.engine.core.state import Operator, Runtime
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.lowlevel import Atomic, Length, Pointer, Struct, extern, i32, i64, stack

_IS_NEEDED = "t" in sys.abiflags and sys.version_info[:2] == (3, 14)
_MOST_OBJECTS = 64  # Of one handover, nearest first. This bounds what a push can cost.
_FLAG_BITS = 2  # Of the shared count.
_DEFERRED = 2**48  # A higher shared count marks what only the collector frees, such as a module.


class Header(Struct):
    """`PyObject`, as the inline functions of that version's `refcount.h` use it."""

    creator: Atomic[i64]
    flags: i32
    own_count: Atomic[i32]
    shared_count: Atomic[i64]


class Found(Struct):
    """Objects whose creator is this thread, with a reference to each."""

    thread: i64
    count: i64
    objects: Annotated[Pointer[Maybe], Length(_MOST_OBJECTS)]


class CriticalSection(Struct):
    words: Annotated[Pointer[i64], Length(2)]


Traverse: TypeAlias = Callable[[PyObject, Callable[[Maybe, Found], i32], Found], i32]


@function
def share_push(runtime: Runtime, operator: Operator) -> None:
    if _IS_NEEDED:
        share(runtime, operator.origin.callee)
        share(runtime, operator.arguments)
        share(runtime, operator.converted)
        share(runtime, operator.context)
        if operator.context is not None:
            share(runtime, contexts.mapping_of(operator.context))


@function
def share(runtime: Runtime, root: Maybe) -> None:
    """Give up an object, and what the common kinds of container in it hold."""
    if _IS_NEEDED:
        found, position = stack(Found), 0
        found.thread = this_thread()
        add(root, found)
        while position < found.count:
            instance = cast(PyObject, found.objects[position])
            add_contents(runtime, instance, found)
            py.Py_DecRef(instance)
            position += 1


@function
def catch_up() -> bool:
    """Free what was left to this thread. Signal handlers run too: if False, one has raised."""
    if _IS_NEEDED:
        return _Py_HandlePending(PyThreadState_Get()) == 0
    return True


@function
def rouse_workers(runtime: Runtime) -> bool:
    """For a wait that drags on. A dropped `done` may be inside something left to a parked worker.

    If False, an exception is set.
    """
    if _IS_NEEDED:
        return py.succeeded(py.call(runtime.rouse_workers, None))
    return True


@function
def this_thread() -> i64:
    """CPython exports no function for its number, but stamps it on each new object."""
    fresh = py.PyLong_FromLongLong(_DEFERRED)
    if fresh is None:
        py.PyErr_Clear()
        return -1
    thread = cast(Header, fresh).creator.load("relaxed")
    py.Py_DecRef(fresh)
    return thread


@function
def add(instance: Maybe, found: Found) -> i32:
    """Gives non-zero to end a traversal. An object that is given up is never found again."""
    if instance is None or found.count == _MOST_OBJECTS:
        return i32(instance is not None)
    header = cast(Header, instance)
    is_ours = header.creator.load("relaxed") == found.thread
    if is_ours and header.shared_count.load("relaxed") < _DEFERRED:
        found.objects[found.count] = py.retain(instance)
        found.count += 1
        own_count = i64(header.own_count.load("relaxed"))
        header.shared_count.fetch_add(own_count << _FLAG_BITS, "acq_rel")
        header.own_count.store(0, "relaxed")
        _Py_MergeZeroLocalRefcount(instance)
    return 0


@function
def add_contents(runtime: Runtime, instance: PyObject, found: Found) -> None:
    """Other threads may be changing it, so only types that lock themselves for that are opened."""
    type_ = py.type_of(instance)
    if type_ is runtime.known.array_type:
        base = py.PyObject_GetAttr(instance, runtime.base_name)
        add(base, found)
        py.Py_DecRef(base)
    elif type_ is runtime.function_type:
        add(PyFunction_GetClosure(instance), found)
    elif py.is_instance(instance, runtime.exception_type) or is_container(runtime, type_):
        section = stack(CriticalSection)
        PyCriticalSection_Begin(section, instance)
        cast(Traverse, py.PyType_GetSlot(type_, contexts.TRAVERSE_SLOT))(instance, add, found)
        PyCriticalSection_End(section)


@function
def is_container(runtime: Runtime, type_: PyObject) -> bool:
    for position in range(py.PyTuple_Size(runtime.container_types)):
        if py.PyTuple_GetItem(runtime.container_types, position) is type_:
            return True
    return False


# fmt: off
@extern
def PyThreadState_Get() -> object: ...
@extern
def _Py_HandlePending(thread: object) -> i32: ...
@extern
def _Py_MergeZeroLocalRefcount(instance: PyObject) -> None: ...
@extern
def PyCriticalSection_Begin(section: CriticalSection, instance: PyObject) -> None: ...
@extern
def PyCriticalSection_End(section: CriticalSection) -> None: ...
@extern
def PyFunction_GetClosure(instance: PyObject) -> Maybe: ...
# fmt: on
