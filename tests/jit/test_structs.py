"""A struct is laid out as C would lay it out, for compiled code and for Python."""

from __future__ import annotations

import ctypes

import pytest

from tests.jit import declarations
from tests.jit.declarations import (
    Mixed,
    Pair,
    exported,
)
from weftline import jit
from weftline.jit.layout import layout_of
from weftline.jit.lowlevel import (
    Inline,
    Struct,
    allocate,
    cast,
    i8,
    i32,
    i64,
    sizeof,
    stack,
    view,
)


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
    members = {"__annotations__": {"field": annotation}, "__module__": declarations.__name__}
    bad = type("Bad", (Struct,), members)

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
