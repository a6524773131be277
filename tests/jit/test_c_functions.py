"""Compiled code calls C, and a library is called by C and by Python."""

from __future__ import annotations

import ctypes
import inspect
from collections.abc import Callable

import numpy as np
import pytest

from tests.jit.declarations import (
    Mixed,
    Pair,
    descending,
    exported,
    negate,
    raises,
    toupper,
    untyped,
)
from weftline import jit
from weftline.jit import cpython as py
from weftline.jit.lowlevel import (
    Inline,
    Library,
    Pointer,
    allocate,
    extern,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    pointer_to,
    sizeof,
    text,
    u8,
    u16,
    u32,
    u64,
)


@extern
def strlen(string: Pointer[u8]) -> u64: ...


@extern
def qsort(
    items: object, count: u64, size: u64, compare: Callable[[object, object], i32]
) -> None: ...


def test_c_is_called_and_calls_back():
    @jit.kernel
    def sort(x):
        qsort(pointer_to(x), u64(len(x)), sizeof(i32), descending)
        return strlen(text("größe"))

    x = np.array([2, 3, 1], np.int32)
    assert (sort(x), x.tolist()) == (7, [3, 2, 1])


def test_a_function_pointer_may_hold_a_helper_an_extern_or_a_ctypes_callback():
    @exported
    def call(mixed: Mixed, choice: i64) -> i32:
        if choice == 1:
            mixed.callback = negate
        elif choice == 2:
            mixed.callback = toupper
        return mixed.callback(97)

    mixed, callback = allocate(Mixed), ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(lambda x: x + 1)
    mixed.callback = ctypes.cast(callback, ctypes.c_void_p).value
    assert [call(ctypes.byref(mixed), choice) for choice in range(3)] == [98, -97, 65]


def test_numbers_of_every_width_pass_through_a_library():
    @exported
    def größe(a: i8, b: u8, c: i16, d: u16, e: i32, f: u32, g: bool, h: f32, i: u64) -> f64:
        return f64(a) + f64(b) + f64(c) + f64(d) + f64(e) + f64(f) + f64(g) + f64(h) + f64(i >> 60)

    values = (-1, 255, -2, 65535, -3, 2**32 - 1, True, 0.5)
    assert größe(*values, 2**64 - 1) == sum(values) + 15


def test_a_bool_result_is_zero_or_one():
    @exported
    def is_odd(x: i64) -> bool:
        return bool(x & 1)

    assert [is_odd(x) for x in range(4)] == [False, True, False, True]


def test_a_librarys_address_follows_cs_convention():
    address = Library([negate, descending, negate]).address(negate)
    assert ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int32)(address)(5) == -5


def test_builtins_get_their_owner_arguments_and_keywords():
    @jit.function
    def pick(owner: py.PyObject, passed: Pointer[py.PyObject], count: i64) -> py.Maybe:
        return py.retain(passed[count - 1] if count else owner)

    @jit.function
    def names(owner: py.PyObject, passed: object, count: i64, keywords: py.Maybe) -> py.Maybe:
        return py.PyErr_NoMemory() if keywords is None else py.retain(keywords)

    library = Library([pick, names])
    last = library.builtins(pick, "last", "last(*items)\n--\n\nThe last.").bound_to("owner")
    keywords = library.builtins(names, "keywords").bound_to(None)
    del library
    assert (last(), last(1, 2), keywords(1, a=2, b=3)) == ("owner", 2, ("a", "b"))
    assert (last.__name__, last.__doc__) == ("last", "The last.")
    assert str(inspect.signature(last)) == "(*items)"
    with pytest.raises(TypeError, match="no keyword arguments"):
        last(a=1)
    with pytest.raises(MemoryError):
        keywords()


def test_a_bool_reaches_c_as_zero_or_one():
    @jit.function
    def both_odd(x: i64, y: i64) -> bool:
        return x & 1 != 0 and bool(y & 1)

    address = Library([both_odd]).address(both_odd)
    as_byte = ctypes.CFUNCTYPE(ctypes.c_uint8, ctypes.c_int64, ctypes.c_int64)(address)
    assert [as_byte(2, 6), as_byte(3, 6), as_byte(3, 7)] == [0, 0, 1]


def test_misuse_of_a_library_is_named():
    @jit.function
    def pair() -> tuple[i32, i32]:
        return 1, 2

    library = Library([negate, pair])
    with pytest.raises(TypeError, match=r"marked @jit\.function"):
        Library([len])
    with pytest.raises(ValueError, match="not one of this library's"):
        library.callable(descending)
    with pytest.raises(TypeError, match="to be a builtin"):
        library.builtins(negate, "negate")
    with pytest.raises(TypeError, match="the tuple"):
        library.callable(pair)
    with pytest.raises(TypeError, match="only be called from compiled code"):
        toupper(97)


def test_a_function_that_c_cannot_call_is_not_exported():
    def no_result(x: i32): ...
    def keyword(*, x: i32) -> None: ...
    def by_value(x: Inline[Pair]) -> None: ...
    def misspelled(x: Pairs) -> None: ...  # noqa: F821
    def too_wide(x: i64) -> i32:
        return x

    for function, words in {
        untyped.__wrapped__: "needs an annotation for 'x'",
        raises.__wrapped__: "can raise",
        no_result: "needs an annotation for 'return'",
        keyword: "only have positional parameters",
        by_value: "exists only in memory",
        misspelled: "'Pairs' is not defined",
        too_wide: "int64 does not fit in int32",
    }.items():
        with pytest.raises(jit.CompileError, match=words):
            exported(function)
