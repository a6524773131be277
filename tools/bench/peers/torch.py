"""PyTorch on the CPU, in eager mode, with as many threads as the engine has workers."""

import importlib

from weftline.tools.bench.expressions import Library
from weftline.tools.bench.harness import Missing


def load(threads: int) -> Library | Missing:
    try:
        torch = importlib.import_module("torch")
    except ImportError as error:
        return Missing.package(error)
    torch.set_num_threads(threads)
    return Library(torch, torch.tensor, id)
