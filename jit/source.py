"""Stage 1: find a function's source and parse it."""

import ast
import contextlib
import functools
import inspect
import linecache
import os
import time
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType

from weftline.jit.errors import CompileError, Location

_NO_SOURCE = (
    "Python kept no source for this function, as happens with `exec`, standard input, and before "
    "3.13 with `python -c` and the plain prompt; define it in a file, IPython or Jupyter"
)
_TIMED = "IPython keeps no source for a %%time or %%timeit cell; define it in a cell of its own"
_EDITED = "the file has changed since it was imported; reload it"
_CLOCK_BOOTTIME = 7  # Linux's. A Python built against an old C library lacks the name.


def _process_start() -> float:
    """When this process started or, on a system that does not say, now."""
    with contextlib.suppress(OSError):
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        if started := int(fields[19]) / os.sysconf("SC_CLK_TCK"):
            return time.time() - (time.clock_gettime(_CLOCK_BOOTTIME) - started)
    return time.time()


_STARTED_AT = _process_start()


def changed_since_start(path: str | Path) -> bool:
    """Whether the file may differ from what this process imported."""
    try:
        return os.stat(path).st_ctime >= _STARTED_AT  # Unlike mtime, a copy does not preserve it.
    except OSError:
        return True


class Source:
    """A function and the text of its file, as that stood when the function was decorated."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function
        self.name = function.__name__
        self._code = function.__code__
        self.filename = self._code.co_filename
        # IPython, Jupyter, doctest and the prompt of Python 3.13 put their input in linecache.
        linecache.checkcache(self.filename)
        self._lines = linecache.getlines(self.filename, function.__globals__)
        if not self._lines and hasattr(linecache, "_getlines_from_code"):
            self._lines = linecache._getlines_from_code(self._code)
        # Only code that Python compiled from the whole file, unaltered, can be compared with it.
        loader = function.__globals__.get("__loader__")
        self._is_comparable = type(loader) is SourceFileLoader and loader.path == self.filename

    @functools.cached_property
    def definition(self) -> ast.FunctionDef:
        """The function's syntax tree, with the line numbers of its file."""
        where = Location(self.filename, self.name, self._code.co_firstlineno)
        if self._code.co_name == "<lambda>":
            raise CompileError("a lambda cannot be compiled; write it with `def`", where)
        node = None if self._was_edited() else self._parse()
        if node is None and self.filename in ("<timed exec>", "<magic-timeit>"):
            raise CompileError(_TIMED, where)
        if node is None:
            has_file = self._lines and os.path.exists(self.filename)
            raise CompileError(_EDITED if has_file else _NO_SOURCE, where)
        if isinstance(node, ast.AsyncFunctionDef):
            raise CompileError("an `async def` cannot be compiled", self.locate(node))
        return node

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function, follow_wrapped=False)

    def locate(self, node: ast.expr | ast.stmt | ast.arg) -> Location:
        text = self._lines[node.lineno - 1].rstrip()
        column, end = node.col_offset, node.end_lineno == node.lineno and node.end_col_offset
        if not text.isascii():  # The parser counts columns in UTF-8 bytes.
            column, end = (len(text.encode()[:at].decode()) for at in (column, end or 0))
        return Location(self.filename, self.name, node.lineno, text, column, end or len(text))

    def _parse(self) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
        first = self._code.co_firstlineno
        excerpt = "".join(self._lines[first - 1 : self._block_end()])
        # Parsing the function alone keeps compile time independent of the file's size. The
        # padding keeps line numbers right, and the `if` makes an indented definition legal.
        opening = "\n" * (first - 2) + "if 1:\n" if excerpt[:1].isspace() else "\n" * (first - 1)
        for text in (opening + excerpt, "".join(self._lines)):
            try:
                module = ast.parse(text)
            except (SyntaxError, ValueError):
                continue
            for node in ast.walk(module):
                if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                    start = min(part.lineno for part in (node, *node.decorator_list))
                    if (node.name, start) == (self._code.co_name, first):
                        return node
        return None

    def _block_end(self) -> int:
        """The function's last line. Dead code may follow that of its last instruction."""
        end = max((line or 0 for _, _, line in self._code.co_lines()), default=0)
        first = "".join(self._lines[self._code.co_firstlineno - 1 :][:1])
        indent = first[: len(first) - len(first.lstrip())]
        for line in self._lines[end:]:
            is_code = line.lstrip()[:1] not in ("", "#")
            if is_code and not line.removeprefix(indent)[:1].isspace():
                break
            end += 1
        return end

    def _was_edited(self) -> bool:
        """Whether the text describes something other than the code that Python is running."""
        if not (self._is_comparable and changed_since_start(self.filename)):
            return False
        try:
            module = compile("".join(self._lines), self.filename, "exec", dont_inherit=True)
        except (SyntaxError, ValueError):
            return True
        return self._code not in _nested_code(module)


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)
