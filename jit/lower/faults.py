"""The cold paths that record why a kernel stopped. `abi.Fault` is what they fill in."""

from weftline.jit import abi
from weftline.jit.lower.values import I32, I64, Builder, Value


def record_fault(b: Builder, context: Value, site: int, index: Value, extent: Value) -> None:
    fault = b.field(context, abi.Context, "fault")
    b.put(I64(1), b.field(fault, abi.Fault, "depth"))
    b.put(index, b.field(fault, abi.Fault, "index"))
    b.put(extent, b.field(fault, abi.Fault, "extent"))
    b.put(I32(site), b.field(fault, abi.Fault, "trace"))


def record_call(b: Builder, context: Value, site: int) -> None:
    """Add a call to the trace. When that is full, the outermost call replaces the last entry."""
    fault = b.field(context, abi.Context, "fault")
    depth_field = b.field(fault, abi.Fault, "depth")
    depth = b.intrinsic("umin", b.fetch(depth_field, I64), I64(abi.MAX_TRACE - 1))
    b.put(I32(site), b.offset(b.field(fault, abi.Fault, "trace"), b.mul(depth, I64(4))))
    b.put(b.add(depth, I64(1)), depth_field)
