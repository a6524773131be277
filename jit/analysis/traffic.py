"""Whether a kernel's time goes into moving data rather than computing.

NumPy aligns arrays to 16 bytes, so every 64-byte access straddles two cache lines. On Intel's
processors a loop that does little else is faster with the 32-byte vectors that LLVM prefers there,
as the benchmark's saxpy and stencil show. So is such a loop on AMD's Zen 5, by a tenth or more, but
only if its arrays do not fit the caches. Any other loop is faster with the widest.
"""

from collections.abc import Iterable

from weftline.jit import tree
from weftline.jit.tree import Apply, Node

_FREE = frozenset(("take", "data", "extent", "cast", "item", "tuple"))


def only_streams(function: tree.Function) -> bool:
    """Whether each innermost loop has at least as many loads and stores as it has operations."""
    nodes = [*tree.walk(function.body)]
    if any(isinstance(node, tree.Call) for node in nodes):
        return False
    loops = [node for node in nodes if isinstance(node, tree.Repeat)]
    innermost = [x for x in loops if not any(isinstance(y, tree.Repeat) for y in tree.walk(x.body))]
    return all(_surplus(loop.body) <= 0 for loop in innermost)


def streams_uncached(function: tree.Function) -> bool:
    """Whether that holds of a loop which is said to be `uncached`, with the functions it calls."""
    loops = (node for node in tree.walk(function.body) if isinstance(node, tree.For))
    return any(loop.is_uncached and _surplus(loop.body) <= 0 for loop in loops)


def _surplus(nodes: Iterable[Node]) -> int:
    """Operations minus accesses. Subscripts and offsets do not count: they become addressing."""
    total = 0
    for node in nodes:
        if isinstance(node, Apply) and node.operation == "offset":
            continue
        if isinstance(node, tree.Call):
            total += _surplus(node.function.body)
        if isinstance(node, Apply) and node.operation not in _FREE:
            total += -1 if node.operation in ("load", "store") else 1
        if not isinstance(node, tree.Index):
            total += isinstance(node, tree.Reduce | tree.Choice | tree.If)
            total += _surplus(tree.children(node))
    return total
