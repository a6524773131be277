"""Making and freeing `NDArray` objects."""

from __future__ import annotations

from typing import cast

from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.lowlevel import Pointer, i64
from weftline.ops.core import blocks
from weftline.ops.core.state import Array, Block, Bytes, Pool, Runtime


@function
def state_of(array: PyObject) -> Array:
    return cast(Array, py.payload_of(array))


@function
def is_array(owner: PyObject, argument: PyObject) -> bool:
    """A method that is taken from the class can be given anything as `self`."""
    wanted = cast(Runtime, py.payload_of(owner)).array_type
    return py.type_of(argument) is wanted or py.PyErr_BadArgument() != 0


@function
def assemble(type_: PyObject, block: Block | None, layout: PyObject, holder: PyObject) -> Maybe:
    """It takes over one use of the block."""
    array = py.PyErr_NoMemory() if block is None else py.PyType_GenericAlloc(type_, 0)
    if array is None or block is None:
        blocks.let_go(block)
        return None
    state = state_of(array)
    state.block, state.layout, state.holder = block, py.retain(layout), py.retain(holder)
    return array


@function
def create(runtime: Runtime, layout: PyObject, pool: Pool, nbytes: i64, name: PyObject) -> Maybe:
    """An array that has no value yet."""
    var = py.call(runtime.empty_var, None)
    if var is None:
        return None
    array = assemble(runtime.array_type, blocks.create(pool, nbytes, None), layout, var)
    py.Py_DecRef(var)
    if array is not None:
        blocks.claim(state_of(array).block, name)
    return array


@function
def allocate(owner: PyObject, passed: Pointer[PyObject], count: i64) -> Maybe:
    """The builtin `(layout, holder, pool's address or 0, nbytes, data's address or 0)`."""
    pool, data = cast(Pool, py.as_integer(passed[2])), cast(Bytes, py.as_integer(passed[4]))
    block = blocks.create(pool, py.as_integer(passed[3]), data)
    if block is not None:
        block.is_uncounted.store(1, "relaxed")
    return assemble(cast(Runtime, py.payload_of(owner)).array_type, block, passed[0], passed[1])


@function
def view(owner: PyObject, passed: Pointer[PyObject], count: i64) -> Maybe:
    """The builtin `(layout, bytes to add to the offset, array[, a holder of its own])`."""
    if not is_array(owner, passed[2]):
        return None
    base = state_of(passed[2])
    holder = passed[3] if count > 3 else base.holder
    array = assemble(py.type_of(passed[2]), blocks.use(base.block), passed[0], holder)
    if array is not None:
        state_of(array).offset = base.offset + py.as_integer(passed[1])
    return array


@function
def claim(owner: PyObject, passed: Pointer[PyObject], count: i64) -> Maybe:
    """The builtin `(array, the name of its owner in a memory profile)`, which gives the array."""
    if not is_array(owner, passed[0]):
        return None
    blocks.claim(state_of(passed[0]).block, passed[1])
    return py.retain(passed[0])


@function
def address(owner: PyObject, passed: Pointer[PyObject], count: i64) -> Maybe:
    """The builtin `(array)`. From now on its block has memory."""
    if not is_array(owner, passed[0]):
        return None
    array = state_of(passed[0])
    memory = blocks.memory_of(array.block)
    if memory is None:
        return py.PyErr_NoMemory()
    return py.PyLong_FromLongLong(cast(i64, memory + array.offset))


@function
def awaits_replay(owner: PyObject, passed: Pointer[PyObject], count: i64) -> Maybe:
    """The builtin `(array)`."""
    if not is_array(owner, passed[0]):
        return None
    return py.PyLong_FromLongLong(state_of(passed[0]).block.awaits_replay.load("relaxed"))


@function
def deallocate(array: PyObject) -> None:
    state = state_of(array)
    blocks.let_go(state.block)
    py.Py_DecRef(state.layout)
    py.Py_DecRef(state.holder)
    py.free_carrier(array)
