"""Operations that take more than one instruction, written in the kernel language itself.

Inference calls these with operands that already have one type.
"""

import math
from typing import Any

from weftline.jit.markers import function


@function
def float_modulo(a: float, b: float) -> float:
    remainder = math.fmod(a, b)
    if remainder == 0:
        return math.copysign(remainder, b)
    return remainder + b if (remainder < 0) != (b < 0) else remainder


@function
def float_floor_divide(a: Any, b: Any) -> Any:
    if b == 0:
        return a / b
    remainder = math.fmod(a, b)
    quotient = (a - remainder) / b
    if remainder != 0 and (remainder < 0) != (b < 0):
        quotient -= 1
    if quotient == 0:
        return math.copysign(quotient, a / b)
    if not math.isfinite(quotient):
        return quotient
    # The division may have missed a whole number by a rounding error.
    whole = quotient - float_modulo(quotient, type(quotient)(1))
    return whole + 1 if quotient - whole > 0.5 else whole


@function
def natural_power(base: Any, exponent: Any) -> Any:
    result = type(base)(1)
    while exponent != 0:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result


@function
def integer_power(base: Any, exponent: Any) -> Any:
    if exponent < 0:
        raise ValueError("integers to negative integer powers are not allowed")
    return natural_power(base, exponent)


@function
def checked_step(step: int) -> int:
    if step == 0:
        raise ValueError("the step of a range or slice must not be zero")
    return step


@function
def slice_span(extent: int, start: int, stop: int, step: int) -> tuple[int, int]:
    """The first index of a slice and its length."""
    lowest = -1 if step < 0 else 0
    start = min(max(start + extent if start < 0 else start, lowest), extent + lowest)
    stop = min(max(stop + extent if stop < 0 else stop, lowest), extent + lowest)
    length = -((start - stop) // step)
    return (start, length) if length > 0 else (0, 0)


@function
def gcd(a: int, b: int) -> int:
    while b != 0:
        a, b = b, a % b
    return abs(a)


@function
def lcm(a: int, b: int) -> int:
    return abs(a // gcd(a, b) * b) if a != 0 else 0


@function
def isqrt(n: int) -> int:
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(math.sqrt(n))
    return root - 1 if root * root > n else root


@function
def factorial(n: int) -> int:
    if n < 0:
        raise ValueError("factorial() not defined for negative values")
    product = 1
    for factor in range(2, n + 1):
        product *= factor
    return product


@function
def perm(n: int, k: int) -> int:
    if n < 0 or k < 0:
        raise ValueError("perm() not defined for negative values")
    product = 1
    for taken in range(min(k, n + 1)):
        product *= n - taken
    return product


@function
def comb(n: int, k: int) -> int:
    if n < 0 or k < 0:
        raise ValueError("comb() not defined for negative values")
    ways = int(k <= n)
    for taken in range(min(k, n - k)):
        shared = gcd(ways, taken + 1)  # Dividing first keeps every step as small as the result.
        ways = ways // shared * ((n - taken) // ((taken + 1) // shared))
    return ways


@function
def isclose(a: float, b: float, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    a, b = float(a), float(b)
    if math.isinf(a) or math.isinf(b):
        return a == b
    return abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol)


@function
def modf(x: float) -> tuple[float, float]:
    fraction = math.copysign(type(x)(0), x) if math.isinf(x) else math.fmod(x, 1)
    return fraction, math.copysign(x - fraction, x)


@function
def ulp(x: float) -> float:
    x = abs(x)
    if not math.isfinite(x):
        return x
    above = math.nextafter(x, math.inf)
    return x - math.nextafter(x, 0) if math.isinf(above) else above - x


@function
def maximum(a: Any, b: Any) -> Any:
    return a if (a > b) | (a != a) else b


@function
def minimum(a: Any, b: Any) -> Any:
    return a if (a < b) | (a != a) else b


@function
def fmax(a: Any, b: Any) -> Any:
    return a if (a > b) | (b != b) else b


@function
def fmin(a: Any, b: Any) -> Any:
    return a if (a < b) | (b != b) else b


@function
def sign(x: Any) -> Any:
    return x if x != x else type(x)(int(x > 0) - int(x < 0))
