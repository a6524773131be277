"""Turning the fault that a kernel recorded into a Python exception with a traceback."""

import os
from collections.abc import Sequence
from types import FrameType, FunctionType, TracebackType
from typing import Any, NamedTuple

from weftline.jit.errors import Location

_OUR_FOLDER = os.path.dirname(__file__) + os.sep


class FaultSite(NamedTuple):
    """A `raise`, a subscript (which has an axis), or a call that a fault passes through."""

    location: Location
    exception: type[BaseException] | None = None
    message: str | None = None
    axis: int | None = None


def exception_for(sites: Sequence[FaultSite], fault: Any) -> BaseException:
    """`fault` is a view of an `abi.Fault`."""
    trace = [sites[number] for number in fault.trace[: fault.depth]]
    traceback = None
    for site in trace:
        if not site.location.filename.startswith(_OUR_FOLDER):
            # Python takes -1 for no instruction, but tools that search for it, as IPython, hang.
            traceback = TracebackType(traceback, _frame_at(site.location), 0, site.location.line)
    return _instantiate(trace[0], fault.index, fault.extent).with_traceback(traceback)


def _instantiate(site: FaultSite, index: int, extent: int) -> BaseException:
    assert site.exception is not None
    if site.axis is not None:
        return IndexError(f"index {index} is out of bounds for axis {site.axis} with size {extent}")
    try:
        return site.exception() if site.message is None else site.exception(site.message)
    except Exception as error:  # What Python would have raised from the same statement.
        return error


def _frame_at(location: Location) -> FrameType:
    """A frame that claims to be the kernel's. A generator's has no caller to keep alive."""
    code = _placeholder.__code__.replace(
        co_filename=location.filename,
        co_name=location.function,
        co_qualname=location.function,
        co_firstlineno=location.line,
    )
    frame: FrameType = FunctionType(code, {})().gi_frame
    return frame


def _placeholder() -> Any:
    yield
