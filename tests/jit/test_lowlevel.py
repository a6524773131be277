"""Pointers and bits mean what they do in C, and misuse of the vocabulary does not compile."""

from __future__ import annotations

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest

from tests.children import run_script
from tests.jit import declarations
from tests.jit.declarations import (
    Mixed,
    Pair,
    exported,
)
from weftline import jit
from weftline.jit import lowlevel
from weftline.jit.lowlevel import (
    Inline,
    Pointer,
    allocate,
    bitcast,
    cast,
    f32,
    f64,
    i32,
    i64,
    leading_zeros,
    multiply_add,
    pointer_to,
    prefetch,
    select,
    stack,
    stack_array,
    u8,
    u16,
    u32,
    u64,
)


def test_pointers_step_by_items_and_cast_keeps_the_address():
    @jit.kernel
    def explore(x):
        start = pointer_to(x)
        third = start + 2
        third[1] = third[-1]
        prefetch(third + 10**9)
        prefetch(third + 10**9, for_writing=False)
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
    path, names = tmp_path / "misuse.py", vars(lowlevel) | vars(declarations)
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
