"""Which of a loop's arrays gains most if the loop's vectors start on its cache lines."""

from collections.abc import Iterator, Mapping, Sequence

from weftline.jit import tree
from weftline.jit import types as t
from weftline.jit.tree import Apply, Node


def element_to_align(loop: tree.For, strides: Mapping[Node, int]) -> Apply | None:
    """One that lies next in memory to that of the iteration before, if the loop stores to such.

    It is that output, unless an array is read at one column of several rows, as by a stencil. Those
    reads are more, and mostly fall into line together.

    `strides` says how far each subscript that moves in a straight line goes in an iteration. A loop
    with a reduction has none, since its rounding must not depend on where an array lies.
    """
    nodes = [*tree.walk(loop.body)]
    if any(isinstance(node, tree.Reduce) for node in nodes):
        return None
    assigned = {*tree.assigned(loop.body)}

    def stays(view: Node) -> bool:
        match view:
            case Apply(operation="take", operands=(array, index)):
                return strides.get(index) == 0 and stays(array)
        return isinstance(view, tree.Read) and view.local not in assigned

    dense: dict[Node | None, Apply] = {}  # By its pointer.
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
    if output is None:
        return None
    first, *others = max(columns.values(), key=len).values()
    return first if others else output


def _stored_through(block: Sequence[tree.Stmt]) -> Iterator[Node | None]:
    """The pointers that a block stores to whatever happens. `+=` holds its own in a local."""
    held = {x.local: x.value for x in block if isinstance(x, tree.Assign)}
    for statement in block:
        match statement:
            case tree.Evaluate(Apply(operation="store", operands=(_, tree.Read(_, local)))):
                yield held.get(local)
            case tree.Evaluate(Apply(operation="store", operands=(_, pointer))):
                yield pointer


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
