"""What to write in place of a call that compiled code cannot make."""

import inspect
import math

import numpy as np

from weftline.jit.infer import mathematics

_INSTEAD = {
    "array asarray copy empty empty_like full full_like ones ones_like zeros zeros_like": (
        "pass the array as an argument, or make a small one with jit.local(shape, dtype)"
    ),
    "all amax amin any argmax argmin cumsum dot fsum matmul max mean min norm prod std sum var": (
        "loop over the elements"
    ),
    "add bitwise_and bitwise_or bitwise_xor divide floor_divide invert left_shift multiply "
    "negative reciprocal remainder right_shift subtract equal greater greater_equal less "
    "less_equal not_equal logical_and logical_not logical_or": "write it with Python's operator",
    "around round": "use np.rint(x)",
    "clip": "use np.minimum(np.maximum(x, low), high)",
    "finfo iinfo": "keep the number that you need in a global",
    "print": "to debug, call the kernel's .__wrapped__, which is the plain Python function",
    "where": "write `a if condition else b`",
}


def instead_of(target: object) -> str | None:
    """Advice for a user who called `target`, if there is any."""
    name = getattr(target, "__name__", None)
    owner = target if isinstance(target, type) else getattr(target, "__self__", target)
    module = "numpy" if isinstance(target, np.ufunc) else getattr(owner, "__module__", None)
    module = owner.__name__ if inspect.ismodule(owner) else str(module or type(owner).__module__)
    package = module.partition(".")[0]
    if package == "random" or module.startswith("numpy.random"):
        return "draw the numbers beforehand, and pass them as an array"
    if module.startswith("weftline.ops"):
        return "`ops` works on whole arrays, outside kernels; on numbers use `math` or NumPy"
    if package in ("builtins", "math", "numpy"):
        for names, advice in _INSTEAD.items():
            if name in names.split():
                return advice
        if getattr(math, str(name), None) in mathematics.RULES:
            return f"use math.{name}"
        return "write it out with loops, operators and `math`" if package == "numpy" else None
    is_python = inspect.isfunction(target) or type(target).__module__.startswith("numba.")
    return "mark it with @jit.function" if is_python else None
