"""Kernels: a subset of Python, compiled to machine code through LLVM. See docs/kernels.md."""

from weftline.jit.errors import CompileError
from weftline.jit.kernels import BoundKernel, Kernel, kernel
from weftline.jit.markers import function, local, prange

__all__ = ["BoundKernel", "CompileError", "Kernel", "function", "kernel", "local", "prange"]
