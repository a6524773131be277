"""The numbers that range reductions share."""

from weftline.jit import backend

# Whether `multiply_add` is known to round once on this processor.
IS_FUSED = "+fma" in backend.host().features.split(",") or backend.host().triple.startswith(
    ("aarch64", "arm64")
)

LN2 = 0.6931471805599453

# ln 2 in two parts. The high one is so short that its product with an exponent is exact.
LN2_HIGH32, LN2_LOW32 = 0.693145751953125, 1.4286068203094173e-06
LN2_HIGH64, LN2_LOW64 = 0.6931471805601177, -1.7239444525614835e-13

# Adding one of these rounds a number to an integer n, and leaves the biased exponent of 2**n in the
# sum's low bits. Shifting those into the exponent field then gives 2**n.
ROUNDER32 = 1.5 * 2**23 + 127
ROUNDER64 = 1.5 * 2**52 + 1023

SQRT_HALF_BITS32 = 0x3F3504F3
SQRT_HALF_BITS64 = 0x3FE6A09E667F3BCD
