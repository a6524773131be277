"""Plants a fault in a copy of one of the core's functions, to show that a checker finds it."""

import inspect
from pathlib import Path
from types import CodeType, FunctionType

from weftline import jit


def plant(function, old, new, folder):
    """Gives `{function: its copy with new for old}`. The copy's file is written to `folder`."""
    real = inspect.unwrap(function)
    path, source = Path(real.__code__.co_filename), inspect.getsource(real)
    assert source.count(old) == 1, f"{real.__name__} does not hold {old!r} exactly once"
    text = path.read_text().replace(source, source.replace(old, new))
    copy = Path(folder, path.name)
    copy.write_text(text)

    (code,) = (
        constant
        for constant in compile(text, copy, "exec").co_consts
        if isinstance(constant, CodeType) and constant.co_name == real.__name__
    )
    faulty = FunctionType(code, real.__globals__, argdefs=real.__defaults__)
    faulty.__annotations__ = real.__annotations__
    return {function: jit.function(faulty)}
