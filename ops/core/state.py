"""The structs behind arrays and their pending operators.

A `PyObject` field is a counted reference in an array or a task. Elsewhere it is borrowed from the
Python object that holds the struct.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, TypeAlias

from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.gpus import Gpu
from weftline.jit.lowlevel import Atomic, Inline, Length, Pointer, Struct, i32, i64, u8

MOST_OPERANDS = 24  # Of an elementwise loop or an operator of fixed arity, with the result.
OWN_SLOTS = 4
HINT_DISTANCE = 3  # See `tasks.leave_hint`. 1 hides less of a miss, and 5 no more.
SIZE_CLASSES = 192

Bytes: TypeAlias = Pointer[u8]


class Notebook(Struct):
    """The way into the engine's journal."""

    engine: object
    claim: Callable[[object, i64, i64, PyObject, PyObject], bool]
    taken: Callable[[object, i64, i64, i64], None]
    freed: Callable[[object, i64], None]


class Pool(Struct, align=64):
    """One device's memory. See `pool.py`."""

    is_locked: Atomic[i32]  # Guards the next three.
    used_bytes: i64
    spare_bytes: i64
    spares: Annotated[Pointer[Block | None], Length(SIZE_CLASSES)]
    most_spare_bytes: i64
    gpu: Gpu | None
    sibling: Pool  # Python joins the pools that draw on the host's memory in a ring.
    device: PyObject
    notebook: Notebook


class Block(Struct):
    """The memory that an array and its views share. See `blocks.py`."""

    users: Atomic[i64]  # Arrays, and tasks that may still run.
    data: Atomic[Bytes | None]
    nbytes: i64
    pool: Pool | None  # None for memory that a NumPy array owns.
    next: Block | None  # While it is spare.
    is_uncounted: Atomic[u8]  # No push made it, so the first that reads it answers for its bytes.
    awaits_replay: Atomic[u8]  # It is the result of a captured push, which has not run yet.
    is_journaled: Atomic[u8]
    was_spare: Atomic[u8]  # Its memory has had an earlier use.


class Array(Struct):
    """Inside an `NDArray`. Constant."""

    block: Block
    offset: i64  # In bytes, of the element whose indices are all zero.
    layout: PyObject
    holder: PyObject  # For the engine: the block's Var, or the NumPy array that owns its memory.


class Bounds(Struct):
    """For an array, its bytes relative to its offset. For an `int`, the values that it may have."""

    least: i64
    most: i64


class Plan(Struct):
    """How to push one kernel for operands of certain layouts. Constant but for `recent`.

    Every push changes the reference count in front of it, so what workers read comes last.
    """

    recent: Annotated[Pointer[Atomic[Bytes]], Length(HINT_DISTANCE)]  # See `tasks.leave_hint`.
    kernel: PyObject
    option_names: PyObject  # Tuples, of the keywords of the push. "args" and "nbytes" come first.
    option_values: PyObject
    layout: PyObject  # Of the result.
    pool: Pool
    has_out: bool  # The last operand is the result.
    inputs: i64
    updates: i64  # The kernel also writes so many of its first inputs,
    overwrites: i64  # and writes so many of those without reading them.
    may_overwrite: bool  # The result may be an input, laid out in just the same way.
    bounds: Pointer[Inline[Bounds]]  # In the order of the slots.
    detour: PyObject  # Takes the operands instead if they are out of bounds, or overlap the result.
    owner: PyObject  # Of the result, in a memory profile.
    work: PyObject  # What a trace is told in place of the push. See `steps.Work`.

    runtime: Runtime
    settings: object  # A struct that only the kernel knows.
    gpu: Gpu | None  # Where the kernel runs.
    nbytes: i64  # Of the result, or -1 if the kernel leaves gaps in it.


class Slot(Struct):
    """One operand of a task."""

    word: i64  # The array's offset, or the number's bits.
    data: Bytes  # Null until the block is ready. For a number, the slot's own address.
    block: Block | None  # None for a number, and once the task has let go of it.
    lets_go_early: bool  # On the worker, as the kernel ends.


class Task(Struct):
    """The one argument of every kernel. The result is in the first slot, and the inputs follow."""

    plan: Plan
    earlier: Bytes  # The object of an earlier task, which may be gone. It is only prefetched.
    count: i64
    uncounted_bytes: i64  # Of its inputs.
    runs_once: bool  # It is no part of a captured graph.
    reads: Maybe  # Each is a tuple of holders, or one Var.
    writes: Maybe
    slots: Pointer[Inline[Slot]]  # On the heap, if there are too many for `own_slots`.
    own_slots: Annotated[Pointer[Inline[Slot]], Length(OWN_SLOTS)]


class Operator(Struct):
    """Inside a `declaration.Operator`."""

    runtime: Runtime
    arity: i64
    runners: PyObject  # See `dispatch.py`.
    last_key: Maybe  # These two are counted references.
    last_runner: Maybe
    resolve: PyObject
    record: PyObject  # Takes every call while autograd is recording.


class Runtime(Struct):
    """What all arrays share. Its objects are immortal."""

    none: PyObject
    array_type: PyObject
    var_type: PyObject
    task_type: PyObject
    int_type: PyObject
    float_type: PyObject
    tuple_type: PyObject
    operand_types: PyObject  # A tuple.
    not_implemented: PyObject
    out_name: PyObject
    out_keyword: PyObject  # ("out",)
    push: PyObject
    empty_var: PyObject
    capturing: PyObject
    recording: PyObject  # These two are the variables of `contexts.py`.
    tracing: PyObject

    # Kernels call these through pointers, so that each need not compile them again.
    open_task: Callable[[Task], i64]
    close_task: Callable[[Task], None]
    locate: Callable[[Task, i64, Pointer[Bytes]], tuple[i64, i64]]
    transpose: Callable[[object, object, i64, i64, i64, i64], None]
