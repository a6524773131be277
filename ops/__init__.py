"""Arrays with NumPy's semantics, computed asynchronously on the engine. See docs/arrays.md.

The operators are whatever the modules of `operators/` declare. docs/operators.md lists them.
"""

import typing as _typing

from weftline import engine as _engine
from weftline.engine import waitall
from weftline.ops import autograd, mpi, random, sym
from weftline.ops import declaration as _declaration
from weftline.ops import methods as _methods
from weftline.ops import operators as _operators
from weftline.ops.custom import Custom, CustomOp, CustomOpProp, register
from weftline.ops.dlpack import from_dlpack
from weftline.ops.exchange import array, asarray, from_numpy
from weftline.ops.graph.functions import compile
from weftline.ops.ndarray import NDArray
from weftline.ops.operators.arithmetic import divmod
from weftline.ops.storage import empty_pool, memory_stats

if _typing.TYPE_CHECKING:
    __getattr__: _typing.Callable[[str], _typing.Callable[..., NDArray]]

__all__ = [
    "Custom",
    "CustomOp",
    "CustomOpProp",
    "NDArray",
    "array",
    "asarray",
    "autograd",
    "compile",
    "divmod",
    "empty_pool",
    "from_dlpack",
    "from_numpy",
    "memory_stats",
    "mpi",
    "random",
    "register",
    "sym",
    "waitall",
]

_engine.hooks.pass_over(__name__)
_operators.load_all()
_methods.attach(_declaration.operators.values())
sym._derive_from(_declaration.operators.values())
globals().update(_declaration.functions_by_name())
__all__.extend(_declaration.functions_by_name())
