"""Stand-ins for the C library's functions, for a GPU, which has no such library.

Each takes float32 or float64, gives the same, and has C's special cases. Those in `parts.py` and
`remainders.py` are exact. The rest are within 4 ULP, but for `lgamma` near its negative zeros.
Unlike the functions beside this package, they may branch and loop.

None may raise, even by a subscript: they go in after the compiler has settled which loops can fail.
"""

from weftline.jit.markers import Compilable
from weftline.jit.vectormath import powers
from weftline.jit.vectormath.substitutes import (
    bases,
    circular,
    error_function,
    gamma,
    hyperbolic,
    parts,
    remainders,
    roots,
)

BY_NAME: dict[str, Compilable] = {
    "acos": circular.acos,
    "acosh": hyperbolic.acosh,
    "asin": circular.asin,
    "asinh": hyperbolic.asinh,
    "atan": circular.atan,
    "atan2": circular.atan2,
    "atanh": hyperbolic.atanh,
    "cbrt": roots.cbrt,
    "cos": circular.cos,
    "cosh": hyperbolic.cosh,
    "erf": error_function.erf,
    "erfc": error_function.erfc,
    "exp2": bases.exp2,
    "fmod": remainders.fmod,
    "frexp": parts.frexp,
    "hypot": roots.hypot,
    "ldexp": parts.ldexp,
    "lgamma": gamma.lgamma,
    "log10": bases.log10,
    "log2": bases.log2,
    "nextafter": parts.nextafter,
    "pow": powers.power,
    "remainder": remainders.remainder,
    "sin": circular.sin,
    "sinh": hyperbolic.sinh,
    "tan": circular.tan,
    "tgamma": gamma.tgamma,
}
