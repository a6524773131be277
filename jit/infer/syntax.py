"""The syntax that compiled code may use. Whatever is not listed here is refused."""

import ast
from collections import Counter
from collections.abc import Iterable

from weftline.jit.errors import CompileError
from weftline.jit.source import Source

BINARY = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
}
UNARY = {ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert", ast.Not: "not_"}
COMPARISONS = {
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Is: "is_",
    ast.IsNot: "is_not",
}

_STATEMENTS = (
    *(ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Pass, ast.Return),
    *(ast.If, ast.While, ast.For, ast.Break, ast.Continue, ast.Assert, ast.Raise),
)
_EXPRESSIONS = (
    *(ast.Constant, ast.Name, ast.Attribute, ast.Subscript, ast.Slice, ast.Tuple, ast.Call),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp),
)
_ALLOWED = {
    *(*_STATEMENTS, *_EXPRESSIONS, *BINARY, *UNARY, *COMPARISONS),
    *(ast.And, ast.Or, ast.Load, ast.Store, ast.keyword),
}

_IN_WORDS = {
    "AsyncFunctionDef": "a nested function",
    "ClassDef": "a class",
    "Delete": "`del`",
    "Dict": "a dict",
    "DictComp": "a comprehension",
    "FunctionDef": "a nested function",
    "GeneratorExp": "a generator expression",
    "ImportFrom": "`import`",
    "JoinedStr": "an f-string",
    "List": "a list",
    "ListComp": "a comprehension",
    "MatMult": "`@`",
    "NamedExpr": "`:=`",
    "NotIn": "`not in`",
    "Set": "a set",
    "SetComp": "a comprehension",
    "Starred": "unpacking with `*`",
    "TryStar": "`try`",
    "YieldFrom": "`yield`",
}


def check_syntax(source: Source) -> None:
    definition = source.definition
    if star := definition.args.vararg or definition.args.kwarg:
        raise CompileError("*args and **kwargs are not supported", source.locate(star))
    for statement in definition.body:
        _check(source, statement, statement)


def _check(source: Source, node: ast.AST, nearest: ast.expr | ast.stmt) -> None:
    if isinstance(node, ast.expr | ast.stmt):
        nearest = node
    if type(node) not in _ALLOWED:
        name = type(node).__name__
        what = _IN_WORDS.get(name, f"`{name.lower()}`")
        raise CompileError(f"{what} is not supported in compiled code", source.locate(nearest))
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.AnnAssign) and child is node.annotation):
            _check(source, child, nearest)


def assigned_names(parts: Iterable[ast.AST]) -> Counter[str]:
    """How many times the code assigns each name."""
    names = (node for part in parts for node in ast.walk(part) if isinstance(node, ast.Name))
    return Counter(name.id for name in names if isinstance(name.ctx, ast.Store))
