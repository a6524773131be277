"""Whether a kernel's time goes into moving data rather than computing.

NumPy aligns arrays to 16 bytes, so every 64-byte access straddles two cache lines. On Intel's
processors a loop that does little else is faster with the 32-byte vectors that LLVM prefers there,
as the benchmark's saxpy and stencil show. So is such a loop on AMD's Zen 5, by a tenth or more, but
only if its arrays do not fit the caches. Any other loop is faster with the widest.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from weftline.jit import tree
from weftline.jit import types as t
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


def element_to_align(loop: tree.For, strides: Mapping[Node, int]) -> Apply | None:
    """One that lies next in memory to that of the iteration before, if the loop stores to such.

    It is that output, unless an array is read at one column of several rows, as by a stencil. Those
    reads are more, and mostly fall into line together.

    `strides` says how far each subscript that moves in a straight line goes in an iteration. A loop
    with a reduction has none, since its rounding must not depend on where an array lies.
    """
    nodes, assigned = [*tree.walk(loop.body)], {*tree.assigned(loop.body)}

    def stays(view: Node) -> bool:
        match view:
            case Apply(operation="take", operands=(array, index)):
                return strides.get(index) == 0 and stays(array)
        return isinstance(view, tree.Read) and view.local not in assigned

    dense: dict[Node, Apply] = {}  # By its pointer.
    columns: dict[object, dict[object, Apply]] = {}  # By array and last subscript, then by row.
    for node in nodes:
        match node:
            case Apply(_, "data", (Apply(_, "take", (row, index)) as element,)):
                is_dense = isinstance(row.type, t.Array) and row.type.dense
                if is_dense and strides.get(index) == 1 and stays(row):
                    array = next(x.local for x in tree.walk([row]) if isinstance(x, tree.Read))
                    columns.setdefault((array, _spelling(index)), {})[_spelling(row)] = element
                    dense[node] = element

    output = next((dense[x] for x in _stored_through(loop.body) if x in dense), None)
    if output is None or any(isinstance(node, tree.Reduce) for node in nodes):
        return None
    first, *others = max(columns.values(), key=len).values()
    return first if others else output


def _stored_through(block: Sequence[tree.Stmt]) -> Iterator[Node]:
    """The pointers that a block stores to whatever happens. `+=` holds its own in a local."""
    held = {x.local: x.value for x in block if isinstance(x, tree.Assign)}
    for statement in block:
        match statement:
            case tree.Evaluate(Apply(operation="store", operands=(_, pointer))):
                yield (
                    held.get(pointer.local, pointer) if isinstance(pointer, tree.Read) else pointer
                )


def _spelling(node: Node) -> object:
    """Equal for subscripts that are written alike."""
    match node:
        case tree.Index(position=position):
            return _spelling(position)
        case tree.Read(local=leaf) | tree.Const(value=int(leaf)):
            return leaf
        case Apply(operation=operation, operands=operands):
            return operation, *map(_spelling, operands)
    return node
