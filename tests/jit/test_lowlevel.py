"""The low-level vocabulary means what C would mean by it, and its misuse does not compile."""

from __future__ import annotations

import ctypes
import inspect
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest

from tests.children import run_script
from weftline import jit
from weftline.jit import cpython as py
from weftline.jit import lowlevel
from weftline.jit.layout import layout_of
from weftline.jit.lowlevel import (
    Atomic,
    Inline,
    Length,
    Library,
    Pointer,
    Struct,
    allocate,
    bitcast,
    cast,
    extern,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    leading_zeros,
    multiply_add,
    pointer_to,
    prefetch,
    select,
    sizeof,
    spin_hint,
    stack,
    stack_array,
    text,
    u8,
    u16,
    u32,
    u64,
    view,
)

ORDERINGS = ["relaxed", "acquire", "release", "acq_rel", "seq_cst"]


def exported(function, **options):
    helper = jit.function(function)
    return Library([helper]).callable(helper, **options)


# Structs


class Pair(Struct):
    wide: f64
    narrow: i8


class Mixed(Struct):
    flag: bool
    pair: Inline[Pair]
    short: u16
    bytes: Annotated[Pointer[u8], Length(3)]
    single: f32
    next: Mixed | None
    small: Atomic[i16]
    pairs: Annotated[Pointer[Inline[Pair]], Length(2)]
    callback: Callable[[i32], i32]
    last: i8


class Extended(Pair):
    extra: i8


class Line(Struct, align=64):
    value: i32


class Lines(Struct):
    before: i8
    line: Inline[Line]


class CPair(ctypes.Structure):
    _fields_ = (("wide", ctypes.c_double), ("narrow", ctypes.c_int8))


class CMixed(ctypes.Structure):
    _fields_ = (
        ("flag", ctypes.c_bool),
        ("pair", CPair),
        ("short", ctypes.c_uint16),
        ("bytes", ctypes.c_uint8 * 3),
        ("single", ctypes.c_float),
        ("next", ctypes.c_void_p),
        ("small", ctypes.c_int16),
        ("pairs", CPair * 2),
        ("callback", ctypes.c_void_p),
        ("last", ctypes.c_int8),
    )


class CExtended(CPair):
    _fields_ = (("extra", ctypes.c_int8),)


@pytest.mark.parametrize(
    ("struct", "twin"), [(Pair, CPair), (Mixed, CMixed), (Extended, CExtended)]
)
def test_layout_is_that_of_c(struct, twin):
    fields, size, alignment = layout_of(struct)
    assert {name: field.offset for name, field in fields.items()} == {
        name: getattr(twin, name).offset for name in dir(twin) if name[0] != "_"
    }
    assert (size, alignment) == (ctypes.sizeof(twin), ctypes.alignment(twin))
    assert sizeof(struct) == ctypes.sizeof(allocate(struct)) == size


def test_compiled_code_ctypes_and_view_agree_on_every_field():
    @exported
    def fill(mixed: Mixed) -> None:
        mixed.flag, mixed.short, mixed.single, mixed.last = True, 65535, 0.5, -1
        mixed.pair.narrow, mixed.bytes[2], mixed.pairs[1].wide = -2, 255, 2.5
        mixed.next = mixed
        mixed.next.small.store(-3, "relaxed")

    twin = CMixed()
    fill(ctypes.byref(twin))
    for seen in (twin, view(Mixed, ctypes.addressof(twin))):
        assert (seen.flag, seen.short, seen.single, seen.last) == (True, 65535, 0.5, -1)
        assert (seen.pair.narrow, seen.bytes[:], seen.pairs[1].wide) == (-2, [0, 0, 255], 2.5)
        assert (seen.next, seen.small) == (ctypes.addressof(twin), -3)


def test_alignment_is_inherited_and_honoured():
    class LongerLine(Line):
        more: i8

    @jit.kernel
    def on_the_stack():
        lines = stack(Lines)
        return cast(i64, lines.line) % 64, lines.line.value, sizeof(Lines)

    assert on_the_stack() == (0, 0, 128)
    assert layout_of(LongerLine)[1:] == (128, 64)
    assert {ctypes.addressof(x) % 64 for x in [allocate(Lines) for _ in range(8)]} == {0}
    with pytest.raises(ValueError, match="power of two"):
        type("Odd", (Struct,), {}, align=3)


def test_a_local_struct_may_point_to_itself():
    class Link(Struct):
        next: Link | None

    assert sizeof(Link) == 8


@pytest.mark.parametrize(
    ("annotation", "words"),
    [
        ("str", "str is not a compiled type"),
        ("i32 | None", "is not a compiled type"),
        ("Atomic[f64]", "Atomic.* is not a compiled type"),
        ("Callable[..., i32]", "Callable.* is not a compiled type"),
        ("Callable", "Callable is not a compiled type"),
        ("Callable[[Inline[Pair]], None]", "exists only in memory"),
        ("tuple[i32, i32]", "cannot be stored in memory"),
        ("None", "cannot be stored in memory"),
        ("Inline[i32]", "is not|cannot annotate"),
        ("Inline[Bad]", "Bad cannot contain itself"),
        ("Annotated[Pointer[Inline[Bad]], Length(2)]", "Bad cannot contain itself"),
        ("Annotated[i32, Length(2)]", "cannot annotate"),
        ("Annotated[Pointer[i32], Length(-1)]", "whole number"),
        ("Annotated[Pointer[i32], Length(1.5)]", "whole number"),
        ("Misspelled", "'Misspelled' is not defined"),
    ],
)
def test_a_bad_field_is_refused_in_python_and_in_compiled_code(annotation, words):
    bad = type("Bad", (Struct,), {"__annotations__": {"field": annotation}, "__module__": __name__})

    @jit.kernel
    def use():
        stack(bad)

    with pytest.raises(TypeError, match=words):
        allocate(bad)
    with pytest.raises(jit.CompileError, match=words):
        use()


def test_a_struct_has_one_base_and_keeps_its_fields():
    class Both(Pair, Line):
        pass

    class Retyped(Pair):
        wide: i8

    for struct, words in ((Both, "one base"), (Retyped, "'wide'"), (int, "expected a Struct")):
        with pytest.raises(TypeError, match=words):
            allocate(struct)


# Pointers and numbers


def test_pointers_step_by_items_and_cast_keeps_the_address():
    @jit.kernel
    def explore(x):
        start = pointer_to(x)
        third = start + 2
        third[1] = third[-1]
        prefetch(third + 10**9)
        pairs = cast(Pointer[Inline[Pair]], start)
        return (
            cast(i64, start),
            cast(i64, third) - cast(i64, start),
            cast(i64, pairs[1]) - cast(i64, start),
            cast(Pointer[i32], cast(u64, third))[0],
            cast(Pointer[i32], cast(object, third)) is third,
            third is start,
        )

    x = np.arange(8, dtype=np.int32)
    assert explore(x) == (x.ctypes.data, 8, 16, 2, True, False)
    assert x[3] == 1


def test_none_is_the_null_pointer():
    @exported
    def length(node: Mixed | None) -> i64:
        count = 0
        while node is not None:
            count, node = count + 1, node.next
        return count

    head, tail = allocate(Mixed), allocate(Mixed)
    head.next = ctypes.addressof(tail)
    assert [length(None), length(ctypes.byref(tail)), length(ctypes.byref(head))] == [0, 1, 2]


def test_a_stack_struct_is_zeroed_each_time_and_an_array_holds_its_items():
    @jit.kernel
    def fresh(count):
        seen, squares = 0, stack_array(i64, 4)
        for i in range(count):
            pair = stack(Pair)
            seen += pair.narrow
            pair.narrow, squares[i] = 1, i * i
        return seen, squares[3]

    assert fresh(4) == (0, 9)


def test_operations_on_bits():
    @jit.kernel
    def bits(x, n):
        return (
            bitcast(u32, f32(x)),
            bitcast(f64, bitcast(i64, x)),
            leading_zeros(u16(n)),
            leading_zeros(n - n),
            multiply_add(x, x, 0.5),
            select(n > 0, x, 2),
            cast(u8, n),
        )

    assert bits(1.0, 257) == (0x3F800000, 1.0, 7, 64, 1.5, 1.0, 1)


# Atomics


class Shared(Struct):
    signed: Atomic[i32]
    unsigned: Atomic[u8]
    wide: Atomic[i64]
    pointer: Atomic[Pair | None]
    plain: i64


@pytest.mark.parametrize("ordering", ORDERINGS)
def test_every_update_gives_the_old_value_and_carries_its_ordering(ordering):
    @jit.function
    def update(shared: Shared, old: Pointer[i32]) -> None:
        old[0] = shared.signed.exchange(12, ordering)
        old[1] = shared.signed.fetch_add(-2, ordering)
        old[2] = shared.signed.fetch_and(6, ordering)
        old[3] = shared.signed.fetch_or(5, ordering)
        old[4] = shared.signed.fetch_min(-4, ordering)
        old[5] = shared.signed.fetch_max(3, ordering)
        old[6] = shared.signed.compare_exchange(0, 8, ordering)
        old[7] = shared.signed.compare_exchange(3, 9, ordering)

    library, shared, old = Library([update]), allocate(Shared), (ctypes.c_int32 * 8)()
    library.callable(update)(ctypes.byref(shared), old)
    assert (old[:], shared.signed) == ([0, 12, 10, 2, 7, -4, False, True], 9)
    spelled = re.findall(r"(?:atomicrmw|cmpxchg) .*i32 \S+ (\w+)", library.llvm())
    assert spelled == [ordering.replace("relaxed", "monotonic")] * 8


@pytest.mark.parametrize(
    ("storing", "loading"), [("relaxed",) * 2, ("release", "acquire"), ("seq_cst",) * 2]
)
def test_loads_and_stores_carry_their_ordering(storing, loading):
    @jit.function
    def round_trip(shared: Shared) -> i64:
        shared.wide.store(-(2**40), storing)
        return shared.wide.load(loading)

    library = Library([round_trip])
    assert library.callable(round_trip)(ctypes.byref(allocate(Shared))) == -(2**40)
    spelled = re.findall(r"(?:load|store) atomic .* (\w+), align 8", library.llvm())
    assert spelled == [x.replace("relaxed", "monotonic") for x in (storing, loading)]


def test_unsigned_atomics_compare_and_wrap_as_unsigned():
    @jit.kernel
    def run():
        cell = stack(Shared).unsigned
        cell.fetch_max(200, "relaxed")
        return cell.fetch_min(100, "relaxed"), cell.fetch_add(200, "relaxed"), cell.load("relaxed")

    assert run() == (200, 100, 44)


def test_atomic_pointers():
    @jit.kernel
    def run():
        cell, first, second = stack(Shared).pointer, stack(Pair), stack(Pair)
        cell.store(first, "release")
        return (
            cell.compare_exchange(None, second, "acq_rel"),
            cell.compare_exchange(first, second, "acq_rel"),
            cell.exchange(None, "acq_rel") is second,
            cell.load("acquire") is None,
        )

    assert run() == (False, True, True, True)


def test_two_threads_lose_no_update():
    def work(shared: Shared, rounds: i64) -> None:
        shared.unsigned.fetch_add(1, "acq_rel")
        while shared.unsigned.load("acquire") < 2:  # Only passes if the GIL was released.
            spin_hint()
        for _ in range(rounds):
            shared.wide.fetch_add(1, "relaxed")
            while not shared.signed.compare_exchange(0, 1, "acquire"):
                py.sched_yield()
            shared.plain += 1
            shared.signed.store(0, "release")

    call, shared = exported(work, release_gil=True), allocate(Shared)
    threads = [threading.Thread(target=call, args=(ctypes.byref(shared), 10**6)) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert shared.wide == shared.plain == 2 * 10**6


# Functions


@extern
def strlen(string: Pointer[u8]) -> u64: ...


@extern
def qsort(
    items: object, count: u64, size: u64, compare: Callable[[object, object], i32]
) -> None: ...


@extern
def toupper(character: i32) -> i32: ...


@extern
def no_such_function_in_c() -> None: ...


@jit.function
def descending(a: object, b: object) -> i32:
    return cast(Pointer[i32], b)[0] - cast(Pointer[i32], a)[0]


@jit.function
def negate(x: i32) -> i32:
    return -x


@jit.function
def raises(x: i32) -> i32:
    assert x
    return x


@jit.function
def untyped(x):
    return x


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


# Misuse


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


MISUSE = {
    "m.last = i32(n)": "int32 does not fit in int8",
    "m.last = 128": "out of bounds for int8",
    "m.short = i16(n)": "int16 does not fit in uint16",
    "m.single = f64(n)": "float64 does not fit in float32",
    "m.last = 0.5": "float does not fit in int8",
    "m.flag = n": "int does not fit in bool",
    "p[0] = i64(n)": "int64 does not fit in int32",
    "k: i8 = i64(n)": "int64 does not fit in int8",
    "negate(i64(n))": "int64 does not fit in int32",
    "toupper(u32(n))": "uint32 does not fit in int32",
    "m.small.store(i32(n), 'relaxed')": "int32 does not fit in int16",
    "m.missing": "Mixed has no field 'missing'",
    "m.next = m.pair": "expected Mixed, got Pair",
    "m.next = n": "expected Mixed, got int",
    "m.pair = m.pair": "cannot be assigned to as a whole",
    "m.bytes = m.bytes": "cannot be assigned to as a whole",
    "m.small = 1": "cannot be assigned to as a whole",
    "m.last = m.small": "got .*Atomic",
    "m.small += 1": "Atomic",
    "m.small.load()": "takes 0 values and then one of",
    "m.small.load('release')": "one of: relaxed, acquire, seq_cst",
    "m.small.store(1, 'acquire')": "one of: relaxed, release, seq_cst",
    "m.small.exchange(1, 'strong')": "one of: relaxed",
    "m.small.exchange(1, n)": "one of: relaxed",
    "m.small.fetch_xor(1, 'relaxed')": "no method 'fetch_xor'",
    "stack(Shared).pointer.fetch_add(1, 'relaxed')": "needs an atomic integer",
    "p[0.5]": "expected an integer",
    "p[1:]": "one integer subscript",
    "p + p": "Pointer",
    "p * 2": "Pointer",
    "m[0]": "got Mixed",
    "cast(object, p)[0]": "cannot be stored in memory",
    "cast(f64, p)": "expected a number",
    "cast(Mixed, 0.5)": "expected an integer",
    "cast(str, n)": "str is not a compiled type",
    "stack(i32)": "takes a struct",
    "stack_array(i32, n)": "must be a constant",
    "stack_array(i32, 0)": "from 1 to",
    "sizeof(n)": "must be a constant",
    "text(1)": "expected a string",
    "pointer_to(n)": "expected an array",
    "bitcast(i32, 0.5)": "differ in size",
    "leading_zeros(0.5)": "expected an integer",
    "v[4]": "no lane 4",
    "v[n]": "must be a constant",
    "v + splat(i32(n), 8)": "Vector",
    "if v < v: pass": "got Vector",
    "v.shuffle(v, (0, 8))": "numbers below 8",
    "v.mean()": "no method 'mean'",
    "splat(n, 0)": "from 1 to",
    "load_vector(m, 4)": "pointer to numbers",
    "store_vector(m.bytes, v)": "expected a vector of uint8",
    "toupper()": "expected 1 arguments, got 0",
    "no_such_function_in_c()": "no C function named",
    "m.callback = descending": "expected Callable",
    "m.callback = raises": "can raise",
    "m.callback = untyped": "needs an annotation",
    "return p": "a kernel returns a number",
}


@pytest.mark.parametrize("statement", MISUSE)
def test_misuse_is_a_compile_error_at_its_line(tmp_path, statement):
    path, names = tmp_path / "misuse.py", vars(lowlevel) | globals()
    path.write_text(
        "def misuse(n):\n"
        "    m, p, v = stack(Mixed), stack_array(i32, 4), splat(i32(n), 4)\n"
        f"    {statement}\n"
    )
    exec(compile(path.read_text(), path, "exec"), names)
    with pytest.raises(jit.CompileError) as caught:
        jit.kernel(names["misuse"])(1)
    assert re.search(MISUSE[statement], caught.value.reason), caught.value.reason
    assert caught.value.line == 3


def test_the_manuals_example_runs():
    manual = Path(__file__).parents[2] / "docs" / "lowlevel.md"
    (example,) = re.findall(r"```python\n(.*?)```", manual.read_text(), re.DOTALL)
    assert run_script(example).stdout == "42 2\n"


def test_a_bool_reaches_c_as_zero_or_one():
    @jit.function
    def both_odd(x: i64, y: i64) -> bool:
        return x & 1 != 0 and bool(y & 1)

    address = Library([both_odd]).address(both_odd)
    as_byte = ctypes.CFUNCTYPE(ctypes.c_uint8, ctypes.c_int64, ctypes.c_int64)(address)
    assert [as_byte(2, 6), as_byte(3, 6), as_byte(3, 7)] == [0, 0, 1]
