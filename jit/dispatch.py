"""Compiled: from Python arguments to a kernel's frame and the variant that fits them.

Reading the arguments gives the frame (see `abi.py`) and a key with one word for each, which
`arguments.py` can turn into types. The key finds the variant in the kernel's table. Python is
called only when that fails, or when an argument needs converting.
"""

from __future__ import annotations

from typing import cast

from weftline.jit import cpython as py
from weftline.jit.abi import Context, Entry, run_serially
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.gpus import DeviceArrayState
from weftline.jit.layout import sizeof
from weftline.jit.markers import function
from weftline.jit.vocabulary import Pointer, Struct, bitcast, i32, i64, stack, stack_array

MAX_ARGUMENTS = 64
MAX_WORDS = 512

# The low byte of a key.
PYTHON_BOOL, PYTHON_INT, PYTHON_FLOAT, NUMPY_SCALAR, ARRAY, NOTHING, STRUCT = range(1, 8)
UNREADABLE = 0
# Then, for NumPy's objects, three flags, the rank, and the start of the buffer's format string.
DENSE, READ_ONLY = 1 << 8, 1 << 9
ANY_STRIDE = 1 << 10  # The last axis is never stepped along, so code for either layout fits.
RANK_SHIFT, FORMAT_SHIFT = 16, 24
CARD_SHIFT = 48  # Last, for an array on a GPU, `gpus.DeviceArrayState.card`.


class Known(Struct):
    """The Python objects that dispatch compares with or calls. All are immortal."""

    none: PyObject
    true: PyObject
    bool_type: PyObject
    int_type: PyObject
    float_type: PyObject
    dict_type: PyObject
    array_type: PyObject
    numpy_scalar_type: PyObject
    device_array_type: PyObject
    passed_as: PyObject  # {a class of carriers: the key for a pointer to its struct}
    convert: PyObject  # (kernel, arguments) -> arguments that can be read
    check_call: PyObject  # (kernel, arguments) raises if only a push may take them
    specialise: PyObject  # (kernel, arguments, key) -> Variant
    conclude: PyObject  # (variant, a context's bytes) -> the result, or raises the fault
    refuse_call: PyObject  # (variant) raises, since it is for a GPU


class KernelState(Struct):
    """Inside a `Kernel`."""

    variants: Maybe  # A dict from keys to Variants.
    parameters: i64
    # Set at most once, to an entry that has one argument and no assumptions, and so never goes.
    lasting_key: i64
    lasting: Maybe


class VariantState(Struct):
    """Inside a `Variant`."""

    entry: Entry  # For a GPU, this is really a `gpus.Program`,
    device: Maybe  # and this is its card's, borrowed.
    reads: i64  # One bit for each argument.
    writes: i64
    is_parallel: bool
    returns: bool
    assumptions: PyObject  # A tuple of (holder, name, value), laid end to end.


class BoundState(Struct):
    """Inside a `BoundKernel`."""

    variant: Maybe  # None in one that was made without `bind`.
    frame: Pointer[i64]
    attachment: Maybe  # Left to whoever queues the kernel. The bound kernel owns it.
    edition: i64  # Of the attachment.


class Invocation(Struct):
    """A call that is being prepared. It owns both references."""

    variant: Maybe
    arguments: Maybe  # As the kernel sees them, after any conversion.
    frame: Pointer[i64]  # Room for MAX_WORDS.
    words: i64


@function
def variant_state(variant: PyObject) -> VariantState:
    return cast(VariantState, py.payload_of(variant))


@function
def prepare(known: Known, kernel: PyObject, arguments: PyObject, call: Invocation) -> bool:
    """Fill in `call`, or set an exception."""
    keys = stack_array(i64, MAX_ARGUMENTS)
    call.variant, call.arguments = None, py.retain(arguments)
    state = cast(KernelState, py.payload_of(kernel))
    complete = py.PyTuple_Size(arguments) == state.parameters
    if complete and read_arguments(known, arguments, keys, call):
        lasting = state.lasting
        if lasting is not None and keys[0] == state.lasting_key:
            call.variant = py.retain(lasting)
            return True
    else:
        call.arguments = py.call(known.convert, kernel, arguments)
        py.Py_DecRef(arguments)
        if call.arguments is None:
            return False
        arguments = call.arguments
        if not read_arguments(known, arguments, keys, call):
            keys[0] = UNREADABLE
    count = min(py.PyTuple_Size(arguments), MAX_ARGUMENTS)
    key = py.PyBytes_FromStringAndSize(keys, count * sizeof(i64))
    if key is None:
        return False
    call.variant = find_variant(known, kernel, key)
    if call.variant is None:
        call.variant = py.call(known.specialise, kernel, arguments, key)
    py.Py_DecRef(key)
    return call.variant is not None


@function
def release(call: Invocation) -> None:
    py.Py_DecRef(call.variant)
    py.Py_DecRef(call.arguments)


@function
def find_variant(known: Known, kernel: PyObject, key: PyObject) -> Maybe:
    """A new reference, or None with no exception."""
    variants = cast(KernelState, py.payload_of(kernel)).variants
    variant = None if variants is None else py.PyObject_GetItem(variants, key)
    if variant is not None and assumptions_hold(known, variant_state(variant).assumptions):
        return variant
    py.PyErr_Clear()
    py.Py_DecRef(variant)
    return None


@function
def assumptions_hold(known: Known, assumptions: PyObject) -> bool:
    for first in range(0, py.PyTuple_Size(assumptions), 3):
        holder = py.PyTuple_GetItem(assumptions, first)
        name = py.PyTuple_GetItem(assumptions, first + 1)
        if py.is_instance(holder, known.dict_type):
            value = py.PyObject_GetItem(holder, name)
        else:
            value = py.PyObject_GetAttr(holder, name)
        py.Py_DecRef(value)
        if value is not py.PyTuple_GetItem(assumptions, first + 2):
            return False
    return True


@function
def read_arguments(known: Known, arguments: PyObject, keys: Pointer[i64], call: Invocation) -> bool:
    count = py.PyTuple_Size(arguments)
    if count > MAX_ARGUMENTS:
        return False
    call.words = 0
    for position in range(count):
        keys[position] = read_argument(known, py.PyTuple_GetItem(arguments, position), call)
        if keys[position] == UNREADABLE:
            return False
    return True


@function
def read_argument(known: Known, argument: PyObject, call: Invocation) -> i64:
    """Add an argument to the frame, and give its key."""
    type_, word = py.type_of(argument), call.frame + call.words
    if argument is known.none:
        return NOTHING
    if type_ is known.array_type:
        return read_buffer(argument, ARRAY, call)
    if call.words == MAX_WORDS:
        return UNREADABLE
    if type_ is known.float_type:
        kind, word[0] = PYTHON_FLOAT, bitcast(i64, py.PyFloat_AsDouble(argument))
    elif type_ is known.int_type:
        overflow = stack_array(i32, 1)
        word[0] = py.PyLong_AsLongLongAndOverflow(argument, overflow)
        kind = PYTHON_INT if overflow[0] == 0 else UNREADABLE
    elif type_ is known.bool_type:
        kind, word[0] = PYTHON_BOOL, i64(argument is known.true)
    elif type_ is known.device_array_type:
        held = cast(DeviceArrayState, py.payload_of(argument))
        kind = (
            UNREADABLE if held.view is None else read_buffer(cast(PyObject, held.view), ARRAY, call)
        )
        return kind and kind | held.card << CARD_SHIFT
    else:
        key = py.look_up(known.passed_as, type_)
        if key is None:
            is_scalar = py.PyType_IsSubtype(type_, known.numpy_scalar_type)
            return read_buffer(argument, NUMPY_SCALAR, call) if is_scalar else UNREADABLE
        kind, word[0] = py.as_integer(key), cast(i64, py.payload_of(argument))
    call.words += 1
    return kind


@function
def read_buffer(argument: PyObject, kind: i64, call: Invocation) -> i64:
    buffer = stack(py.Buffer)
    if py.PyObject_GetBuffer(argument, buffer, py.STRIDES_AND_FORMAT) != 0:
        py.PyErr_Clear()
        return UNREADABLE
    rank, words = i64(buffer.ndim), call.frame + call.words
    key = kind | rank << RANK_SHIFT | (READ_ONLY if buffer.readonly else 0)
    key |= (i64(buffer.format[0]) | i64(buffer.format[1]) << 8) << FORMAT_SHIFT
    call.words += 1 + 2 * rank
    if call.words > MAX_WORDS or buffer.itemsize > sizeof(i64) or (kind != ARRAY and rank != 0):
        key = UNREADABLE
    elif kind == ARRAY:
        words[0] = cast(i64, buffer.data)
        for axis in range(rank):
            words[1 + axis], words[1 + rank + axis] = buffer.shape[axis], buffer.strides[axis]
        if rank and (words[rank] == 1 or buffer.bytes == 0):
            key |= DENSE | ANY_STRIDE
        elif rank and words[2 * rank] == buffer.itemsize:
            key |= DENSE
    else:
        py.memcpy(words, buffer.data, buffer.itemsize)
    py.PyBuffer_Release(buffer)
    return key


@function
def run(known: Known, variant: PyObject, frame: Pointer[i64]) -> Maybe:
    """Run on this thread. The GIL is released meanwhile."""
    state, context = variant_state(variant), stack(Context)
    if state.device is not None:
        return py.call(known.refuse_call, variant)
    context.runner = run_serially
    thread = py.PyEval_SaveThread()
    status = state.entry(frame, context)
    py.PyEval_RestoreThread(thread)
    if status == 0 and not state.returns:
        return py.retain(known.none)
    record = py.PyBytes_FromStringAndSize(context, sizeof(Context))
    result = None if record is None else py.call(known.conclude, variant, record)
    py.Py_DecRef(record)
    return result


@function
def call_kernel(owner: PyObject, passed: Pointer[PyObject], count: i64) -> Maybe:
    """The builtin `(kernel, arguments)`."""
    known, call = cast(Known, py.payload_of(owner)), stack(Invocation)
    call.frame = stack_array(i64, MAX_WORDS)
    result = None
    if prepare(known, passed[0], passed[1], call) and (
        call.arguments is passed[1] or py.succeeded(py.call(known.check_call, passed[0], passed[1]))
    ):
        result = run(known, cast(PyObject, call.variant), call.frame)
    release(call)
    return result


@function
def call_bound(owner: PyObject, passed: Pointer[PyObject], count: i64) -> Maybe:
    """The builtin `(bound_kernel)`."""
    bound = cast(BoundState, py.payload_of(passed[0]))
    return run(cast(Known, py.payload_of(owner)), cast(PyObject, bound.variant), bound.frame)


@function
def resolve(owner: PyObject, passed: Pointer[PyObject], count: i64) -> Maybe:
    """The builtin `(kernel, arguments, receive)`: calls `receive(variant, arguments, frame)`."""
    known, call = cast(Known, py.payload_of(owner)), stack(Invocation)
    call.frame = stack_array(i64, MAX_WORDS)
    result = None
    if prepare(known, passed[0], passed[1], call):
        frame = py.PyBytes_FromStringAndSize(call.frame, call.words * sizeof(i64))
        result = None if frame is None else py.call(passed[2], call.variant, call.arguments, frame)
        py.Py_DecRef(frame)
    release(call)
    return result
