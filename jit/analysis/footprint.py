"""How much code and stack a kernel takes once its helpers are inlined."""

import math
from typing import NamedTuple

from weftline.jit import tree
from weftline.jit import types as t
from weftline.jit.errors import CompileError

MAX_STACK_BYTES = 2**20  # Splitting a loop may double it. A thread's stack is usually 8 MiB.
MAX_NODES = 500_000


class Footprint(NamedTuple):
    nodes: int
    stack_bytes: int


def check_footprint(function: tree.Function, known: dict[tree.Function, Footprint]) -> Footprint:
    """Refuse a function that could overflow the stack, or exhaust LLVM's time and memory."""
    if function in known:
        return known[function]
    nodes = stack_bytes = 0
    for node in tree.walk(function.body):
        nodes += 1
        if isinstance(node, tree.Call):
            callee = check_footprint(node.function, known)
            nodes, stack_bytes = nodes + callee.nodes, stack_bytes + callee.stack_bytes
            location = node.location
        elif isinstance(node, tree.Apply) and node.operation == "local":
            assert isinstance(node.type, t.Array)
            lengths, location = node.detail
            stack_bytes += math.prod(lengths) * node.type.element.size
        if stack_bytes > MAX_STACK_BYTES:
            reason = f"a kernel's local arrays hold at most {MAX_STACK_BYTES} bytes in all"
            raise CompileError(reason, location)
    if nodes > MAX_NODES:
        reason = "with its helpers inlined, this function is too large to compile"
        raise CompileError(reason, function.location)
    known[function] = Footprint(nodes, stack_bytes)
    return known[function]
