"""The structs and functions that the tests of the low-level vocabulary share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

from weftline import jit
from weftline.jit.lowlevel import (
    Atomic,
    Inline,
    Length,
    Library,
    Pointer,
    Struct,
    cast,
    extern,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    u8,
    u16,
)


def exported(function, **options):
    helper = jit.function(function)
    return Library([helper]).callable(helper, **options)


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


class Shared(Struct):
    signed: Atomic[i32]
    unsigned: Atomic[u8]
    wide: Atomic[i64]
    pointer: Atomic[Pair | None]
    plain: i64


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
