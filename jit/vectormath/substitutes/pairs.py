"""Numbers with about 75 bits, each the sum of a float64 head and a much smaller tail.

Nothing here needs a fused `multiply_add`. An overflow may give NaN.
"""

from typing import TypeAlias

from weftline.jit.markers import function
from weftline.jit.vectormath.powers import leading_bits, long_exp, long_log
from weftline.jit.vocabulary import f64, multiply_add

Pair: TypeAlias = tuple[f64, f64]


@function
def exact_sum(a: f64, b: f64) -> Pair:
    head = a + b
    from_b = head - a
    return head, (a - (head - from_b)) + (b - from_b)


@function
def add(a: Pair, b: Pair) -> Pair:
    head, lost = exact_sum(a[0], b[0])
    return exact_sum(head, lost + (a[1] + b[1]))


@function
def subtract(a: Pair, b: Pair) -> Pair:
    return add(a, (-b[0], -b[1]))


@function
def multiply(a: Pair, b: Pair) -> Pair:
    a_short, b_short = leading_bits(a[0], 26), leading_bits(b[0], 26)
    a_rest, b_rest = a[0] - a_short + a[1], b[0] - b_short + b[1]
    return exact_sum(a_short * b_short, multiply_add(a_short, b_rest, a_rest * b[0]))


@function
def log(a: Pair) -> Pair:
    """Of the magnitude, which must be finite and not zero, to about 63 bits."""
    head, tail = long_log(abs(a[0]))
    return exact_sum(head, tail + a[1] / a[0])


@function
def exp(a: Pair) -> f64:
    return long_exp(a[0], a[1])
