"""Taking the quarter turns out of an angle of any size, by Payne and Hanek's method.

This does not vectorise. glibc's own reduction leaves thousands of ULP at some float64 angles.
"""

from weftline.jit.markers import function
from weftline.jit.vocabulary import bitcast, f64, i64, multiply_add, text, u64

HALF_PI, HALF_PI_LOW = 1.5707963267948966, 6.123233995736766e-17

# 2/pi, from 16 places before the point. As text it is a table in memory, which a tuple is not.
_HEXADECIMAL = (
    "0000000000000000"
    "a2f9836e4e441529fc2757d1f534ddc0db6295993c439041fe5163abdebbc561b7246e3a424dd2e0"
    "06492eea09d1921cfe1deb1cb129a73ee88235f52ebb4484e99c7026b45f7e413991d639835339f4"
    "9c845f8bbdf9283b1ff897ffde05980fef2f118b5a0a6d1f6d367ecf27cb09b74f463f669e5fea2d"
    "7527bac7ebe5f17b3d0739f78a5292ea6bfb5fb11f8d5d0856033046fc7b6bab"
)
_DIGITS = "".join(chr(int(digit, 16)) for digit in _HEXADECIMAL)


@function
def reduce_angle(x: f64) -> tuple[f64, int]:
    """r and n, where |x| = r + n pi/2 modulo 2 pi and |r| <= pi/4. |x| must be at least 1/2."""
    high, low = _fraction_of_turn(x)
    whole = i64(high << 2 | low >> 62)  # Read as signed, it is the way to the nearest quarter.
    head = f64(whole)
    tail = multiply_add(f64(i64(low << 2 >> 1)), 2.0**-63, f64(whole - i64(head)))
    r = multiply_add(head, HALF_PI, multiply_add(head, HALF_PI_LOW, tail * HALF_PI))
    return r * 2.0**-64 + (x - x), i64((high + 2**61) >> 62)  # An infinity gives NaN.


@function
def _fraction_of_turn(x: f64) -> tuple[u64, u64]:
    """128 bits of |x| / (2 pi) modulo 1, of which no float64 loses more than 64 to cancellation."""
    bits = bitcast(u64, abs(x))
    significand = bits & (2**52 - 1) | 2**52
    place, shift = divmod(i64(bits >> 52) - 1075 - 2, 4)
    digits = text(_DIGITS) + 16 + place  # Those before this place contribute only whole turns.
    carry, high, low = u64(0), u64(0), u64(0)
    # A long multiplication, whose last 32 digits are kept. It needs at least 48 of the table's, and
    # a count that varies keeps LLVM from unrolling it.
    for at in range(47 + shift, -1, -1):
        carry += (significand << u64(shift)) * digits[at]
        carry, high, low = carry >> 4, high >> 4 | carry << 60, low >> 4 | high << 60
    return high, low
