"""No loop lets Ctrl-C leave a lock held.

Python looks for signals at a loop's backward jump. From 3.12 on, the compiler leaves some of those
jumps, chiefly the one after a failed `if`, outside the range that `with` protects. The cure is to
move the loop into a function of its own.
"""

import ast
import dis
import types
from pathlib import Path

ROOT = Path(__file__).parent.parent


def locked_lines(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.With) and "lock" in ast.unparse(node.items[0]).lower():
            yield from range(node.body[0].lineno, node.end_lineno + 1)


def backward_jumps(code):
    """The line of each, and whether it has a handler if its target has."""
    bytecode = dis.Bytecode(code)
    handled = {at for entry in bytecode.exception_entries for at in range(entry.start, entry.end)}
    for jump in bytecode:
        if jump.opname == "JUMP_BACKWARD":
            yield jump.positions.lineno, jump.offset in handled or jump.argval not in handled
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from backward_jumps(constant)


def test_every_loop_under_a_lock_is_protected():
    verdicts = []
    for path in [*ROOT.glob("engine/*.py"), *ROOT.glob("jit/*.py")]:
        source = path.read_text()
        lines, jumps = set(locked_lines(source)), backward_jumps(compile(source, path, "exec"))
        verdicts += [(f"{path.name}:{line}", is_safe) for line, is_safe in jumps if line in lines]
    assert verdicts
    assert [place for place, is_safe in verdicts if not is_safe] == []
