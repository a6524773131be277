"""The libraries that compute on a GPU, each behind the same few names."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

from weftline import engine, ops
from weftline.tools.bench.harness import Missing


class OnGpu(NamedTuple):
    module: Any  # It has `add` and `exp`, which take `out=`.
    ones: Callable[[int], Any]  # Of float32.
    copy: Callable[[Any, Any], object]  # To, from.
    finish: Callable[[], object]


def ours() -> OnGpu:
    def ones(size: int) -> Any:
        return ops.ones(size, device=engine.gpu(0))

    return OnGpu(ops, ones, lambda target, source: source.copyto(target), engine.waitall)


def torch() -> OnGpu | Missing:
    try:
        module = importlib.import_module("torch")
    except ImportError as error:
        return Missing(str(error))
    if not module.cuda.is_available():
        return Missing("this build of PyTorch cannot use the GPU")

    def ones(size: int) -> Any:
        return module.ones(size, device="cuda")

    return OnGpu(module, ones, module.Tensor.copy_, module.cuda.synchronize)


def cupy() -> OnGpu | Missing:
    try:
        module = importlib.import_module("cupy")
    except ImportError as error:
        return Missing(str(error))

    def ones(size: int) -> Any:
        return module.ones(size, "float32")

    return OnGpu(module, ones, module.copyto, module.cuda.Device().synchronize)
