"""Operators that users write in Python, as they did for MXNet. See docs/custom-operators.md."""

from weftline.ops.custom.calls import Custom
from weftline.ops.custom.interface import CustomOp, CustomOpProp, register

__all__ = ["Custom", "CustomOp", "CustomOpProp", "register"]
