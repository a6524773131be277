"""Structs as Python sees them: their fields, and the buffers or objects that hold them."""

import ctypes
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from weftline.jit import types as t
from weftline.jit.cpython import OBJECT_HEADER, PyObject
from weftline.jit.layout import layout_of

_INTEGERS = {
    (kind, bits // 8): getattr(ctypes, f"c_{'u' * (kind == 'u')}int{bits}")
    for kind in "iu"
    for bits in (8, 16, 32, 64)
}
_DEALLOC_SLOT, _NEW_SLOT, _MEMBERS_SLOT = 52, 65, 72  # Py_tp_dealloc, Py_tp_new, Py_tp_members
_OBJECT_MEMBER, _INTEGER_MEMBER, _READ_ONLY = 16, 17, 1  # Py_T_OBJECT_EX, Py_T_LONGLONG
_SEALED, _SUBCLASSABLE = 1 << 7, 1 << 10  # Py_TPFLAGS_DISALLOW_INSTANTIATION, Py_TPFLAGS_BASETYPE


def c_type(type_: t.Type) -> Any:
    """The ctypes twin of a type. Every pointer is an integer address."""
    match type_:
        case t.Scalar("b"):
            return ctypes.c_bool
        case t.Scalar("f", size):
            return ctypes.c_float if size == 4 else ctypes.c_double
        case t.Scalar(kind, size):
            return _INTEGERS[kind, size]
        case t.Cell(value):
            return c_type(value)
        case t.Run(item, length):
            return c_type(item) * length
        case t.Embedded(struct):
            return _mirror(struct)
    return ctypes.c_size_t


@functools.cache
def _mirror(struct: type) -> Any:
    layout, fields, end = layout_of(struct), [], 0
    for name, field in layout.fields.items():
        if field.offset > end:
            fields.append((f"_before_{name}", ctypes.c_char * (field.offset - end)))
        fields.append((name, c_type(field.type)))
        end = field.offset + ctypes.sizeof(fields[-1][1])
    fields.append(("_tail", ctypes.c_char * (layout.size - end)))
    return type(struct.__name__, (ctypes.Structure,), {"_fields_": fields})


def view(struct: type, address: int) -> Any:
    """The struct at an address, as a `ctypes.Structure`. Its accesses are not atomic."""
    return _mirror(struct).from_address(address)


def allocate(struct: type, room: int = 0) -> Any:
    """Like `view`, of a new zeroed struct that lives as long as the result, in `room` or more."""
    _, size, alignment = layout_of(struct)
    memory = (ctypes.c_char * (max(size, room) + alignment))()
    return _mirror(struct).from_buffer(memory, -ctypes.addressof(memory) % alignment)


def allocate_array(struct: type, length: int) -> Any:
    """Like `allocate`, for a run of structs that need no more than a word's alignment."""
    return (_mirror(struct) * length)()


class _Slot(ctypes.Structure):
    _fields_ = (("number", ctypes.c_int), ("function", ctypes.c_void_p))


class _Member(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("kind", ctypes.c_int),
        ("offset", ctypes.c_ssize_t),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _TypeSpec(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("basicsize", ctypes.c_int),
        ("itemsize", ctypes.c_int),
        ("flags", ctypes.c_uint),
        ("slots", ctypes.POINTER(_Slot)),
    )


@functools.cache
def python_function(name: str, result: Any, *parameters: Any) -> Any:
    """One of CPython's functions, typed without touching the prototypes that others share."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def immortal(instance: object) -> None:
    """Keep an object past the teardown of every module, for machine code that points into it."""
    python_function("Py_IncRef", None, ctypes.py_object)(instance)


def object_at(address: int) -> Any:
    """The object that a `PyObject` field points to, or None for a null one."""
    return ctypes.cast(address, ctypes.py_object).value if address else None


def pin(struct_view: Any, objects: Mapping[str, object]) -> None:
    """Point `PyObject` fields at objects, which become immortal."""
    for name, instance in objects.items():
        getattr(struct_view, name)  # A misspelled name would quietly become an attribute.
        immortal(instance)
        setattr(struct_view, name, id(instance))


def carrier(
    struct: type,
    *,
    deallocator: int | None = None,
    shows: Sequence[str] = (),
    is_sealed: bool = False,
) -> Any:
    """A base class whose instances each hold a zeroed struct, out of Python's reach.

    Compiled code finds it with `cpython.payload_of`, and Python with `payload`. The `i64` and
    `PyObject` fields that it `shows` are also read-only attributes, with a leading underscore.
    If it `is_sealed`, only compiled code can make an instance.
    """
    members = (_Member * (len(shows) + 1))(*(_member(struct, name) for name in shows))
    immortal(members)
    # With a `__new__` of its own, `object.__new__` cannot be used to skip a subclass's.
    slots = (_Slot * 4)(
        _Slot(_NEW_SLOT, ctypes.cast(ctypes.pythonapi.PyType_GenericNew, ctypes.c_void_p)),
        _Slot(_MEMBERS_SLOT, ctypes.addressof(members)),
    )
    if deallocator:
        slots[2] = _Slot(_DEALLOC_SLOT, deallocator)
    name = f"{struct.__module__}.{struct.__name__}Carrier".encode()
    size = OBJECT_HEADER + -(-layout_of(struct).size // t.WORD) * t.WORD
    spec = _TypeSpec(name, size, 0, _SUBCLASSABLE | _SEALED * is_sealed, slots)
    immortal(spec)
    return python_function("PyType_FromSpec", ctypes.py_object, ctypes.c_void_p)(ctypes.byref(spec))


def _member(struct: type, name: str) -> _Member:
    type_, offset = layout_of(struct).fields[name]
    kind = {t.Reference(PyObject): _OBJECT_MEMBER, t.INT64: _INTEGER_MEMBER}[type_]
    return _Member(f"_{name}".encode(), kind, OBJECT_HEADER + offset, _READ_ONLY)


def payload(struct: type, instance: object) -> Any:
    """A view of the struct inside an instance of a `carrier` class."""
    return view(struct, id(instance) + OBJECT_HEADER)


def carrier_at(address: int) -> Any:
    """The instance of a `carrier` class whose struct is at this address, or None for 0."""
    return object_at(address and address - OBJECT_HEADER)
