"""What a kernel would have written, when for these argument types all it does is raise.

`if axis is None: raise ...` is decided while compiling, and the code after it is never typed. Its
outputs still have to count as written, or the failure would poison nothing. With no types to go by,
this follows names through the syntax tree.
"""

import ast
import contextlib
import inspect

from weftline.jit.markers import Compilable
from weftline.jit.source import Source


def intended_writes(source: Source, callers: tuple[Source, ...] = ()) -> frozenset[int]:
    """Positions of the parameters that are stored into: directly, by a view, or by a helper."""
    nodes = [*ast.walk(source.definition)]
    written = {
        _root(node)
        for node in nodes
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
    }
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        written |= {_root(argument) for argument in _written_by(call, source, (*callers, source))}
    views = [
        (target.id, _root(node.value))
        for node in nodes
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    ]
    while more := {base for view, base in views if view in written} - written:
        written |= more
    return frozenset(at for at, name in enumerate(source.signature.parameters) if name in written)


def _root(node: ast.expr) -> str | None:
    while isinstance(node, ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def _written_by(call: ast.Call, source: Source, callers: tuple[Source, ...]) -> list[ast.expr]:
    helper = _resolve(call.func, source)
    if not isinstance(helper, Compilable) or helper._source in callers:
        return []
    names = [*helper._source.signature.parameters]
    given = dict(zip(names, call.args, strict=False)) | {x.arg: x.value for x in call.keywords}
    written = (names[at] for at in intended_writes(helper._source, callers))
    return [given[name] for name in written if name in given]


def _resolve(node: ast.expr, source: Source) -> object:
    if isinstance(node, ast.Attribute):
        return inspect.getattr_static(_resolve(node.value, source), node.attr, None)
    if not isinstance(node, ast.Name):
        return None
    function = source.function
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if name == node.id:
            with contextlib.suppress(ValueError):  # It has no value yet.
                return cell.cell_contents
    return function.__globals__.get(node.id)
