"""Random numbers from SplitMix64, whose n-th word is a function of its state and n alone.

A draw reserves a run of words, and each element then finds its own by its position. So threads
share nothing, and their number changes nothing. A recipe's slots hold the state and two numbers.
"""

from __future__ import annotations

import math
from typing import Any, cast

from weftline import jit
from weftline.jit.lowlevel import Pointer, bitcast, f32, f64, i32, multiply_add, select, sizeof, u64
from weftline.jit.vectormath.trigonometry import near_sin
from weftline.ops.core.state import Task
from weftline.ops.generating import Recipe, float_in, integer_in

_GAMMA = 0x9E3779B97F4A7C15
_LOW_HALF = 2**32 - 1
_BITS_OF_ONE = 0x3FF << 52
_MOST_WORDS = 2  # For one element. Every draw reserves as many, whatever it uses.


@jit.function
def _reserve(task: Task, size: int) -> u64:
    state = cast(Pointer[u64], task.slots[1].data)  # type: ignore[redundant-cast]
    start = state[0]
    state[0] = start + u64(_MOST_WORDS * size) * u64(_GAMMA)
    return start


@jit.function
def _word(start: u64, number: int) -> u64:
    z = start + u64(number + 1) * u64(_GAMMA)
    z = (z ^ z >> 30) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> 27) * u64(0x94D049BB133111EB)
    return z ^ z >> 31


@jit.function
def _fraction(word: u64, like: Any) -> Any:
    """In [0, 1), from the highest bits. It converts no 64-bit integer, which AVX2 cannot."""
    if sizeof(type(like)) == 4:
        return f32(i32(word >> 40)) * 2.0**-24
    return bitcast(f64, word >> 12 | _BITS_OF_ONE) - 1.0


@jit.function
def _with_floats(task: Task, size: int, zero: Any) -> Any:
    return _reserve(task, size), type(zero)(float_in(task, 2)), type(zero)(float_in(task, 3))


@jit.function
def stretched(fraction: Any, low: Any, high: Any) -> Any:
    """What rounds to `high` becomes `low`, to which rounding gave only half a share."""
    value = multiply_add(fraction, high - low, low)
    return select(select(low < high, value < high, value > high), value, low)


@jit.function
def _uniform(position: int, parameters: Any) -> Any:
    start, low, high = parameters
    return stretched(_fraction(_word(start, position), low), low, high)


@jit.function
def _normal(position: int, parameters: Any) -> Any:
    """Box and Muller's transform. The sine has the same distribution over half a turn."""
    start, loc, scale = parameters
    if sizeof(type(loc)) == 4:
        word = _word(start, position)
        tail, turn = (f32(i32(word >> 33)) + 0.5) * 2.0**-31, _fraction(word << 32, loc)
    else:
        tail = 1.0 - _fraction(_word(start, 2 * position), loc)
        turn = _fraction(_word(start, 2 * position + 1), loc)
    deviate = math.sqrt(-2.0 * math.log(tail)) * near_sin((turn - 0.5) * math.pi)
    return multiply_add(deviate, scale, loc)


@jit.function
def _with_integers(task: Task, size: int, zero: Any) -> Any:
    return _reserve(task, size), u64(integer_in(task, 2)), u64(integer_in(task, 3))


@jit.function
def _narrow_integer(position: int, parameters: Any) -> Any:
    """A 64-bit fraction of a count under 2**32, so the chances differ by less than 2**-32."""
    start, low, count = parameters
    return low + _high_product(_word(start, position), count & _LOW_HALF)


@jit.function
def _wide_integer(position: int, parameters: Any) -> Any:
    """A 128-bit fraction of any count. A count of 0 stands for 2**64."""
    start, low, count = parameters
    upper, lower = _word(start, 2 * position), _word(start, 2 * position + 1)
    middle = upper * count
    carry = middle + _high_product(lower, count) < middle
    return low + select(count == 0, upper, _high_product(upper, count) + u64(carry))


@jit.function
def _high_product(a: u64, b: u64) -> u64:
    """The upper 64 bits of `a * b`."""
    a_low, a_high, b_low, b_high = a & _LOW_HALF, a >> 32, b & _LOW_HALF, b >> 32
    inner = a_high * b_low + (a_low * b_low >> 32)
    outer = a_low * b_high + (inner & _LOW_HALF)
    return a_high * b_high + (inner >> 32) + (outer >> 32)


UNIFORM = Recipe("uniform", _with_floats, _uniform)
NORMAL = Recipe("normal", _with_floats, _normal)
NARROW_INTEGERS = Recipe("randint", _with_integers, _narrow_integer)
WIDE_INTEGERS = Recipe("randint", _with_integers, _wide_integer)
