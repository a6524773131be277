"""Builds the core as a shared object, with ThreadSanitizer's instrumentation and line numbers."""

import contextlib
import subprocess
from pathlib import Path

from llvmlite import ir

from weftline.engine import compiled
from weftline.engine.capi import tables
from weftline.engine.cuda import cards
from weftline.jit import backend
from weftline.jit.infer.program import c_signature
from weftline.jit.lower.body import Body
from weftline.jit.lower.module import Module
from weftline.tools.explore.retyping import Line, SwappedProgram


def build(clang, target, changes):
    """Each function of the core's libraries is exported under its full Python name."""
    program, module = SwappedProgram(changes, {}), _SanitizedModule()
    for function in [
        *compiled.library._symbols,
        *tables._library._symbols,
        *cards.library._symbols,
    ]:
        source = function._source
        typed = program.c_function(source, c_signature(source))
        module.export(f"{function.__module__}.{function.__name__}", typed)
    listing = target.with_suffix(".ll")
    listing.write_text(module.finish())
    options = ["-O1", "-fPIC", "-shared", "-fsanitize=thread", "-Wno-override-module"]
    subprocess.run([clang, *options, listing, "-o", target], check=True)


class _SanitizedModule(Module):
    def __init__(self):
        super().__init__(inline_all=False)
        self._module.triple = backend.host().triple
        version = [ir.IntType(32)(2), "Debug Info Version", ir.IntType(32)(3)]
        self._module.add_named_metadata("llvm.module.flags", version)
        self._unit = self.describe(
            "DICompileUnit",
            language=ir.DIToken("DW_LANG_Python"),
            file=self._file(compiled.__file__),
            emissionKind=ir.DIToken("LineTablesOnly"),
        )
        self._module.add_named_metadata("llvm.dbg.cu", self._unit)

    def describe(self, kind, **fields):
        is_distinct = kind in ("DICompileUnit", "DISubprogram")
        return self._module.add_debug_info(kind, fields, is_distinct)

    def _file(self, name):
        return self.describe("DIFile", filename=Path(name).name, directory=str(Path(name).parent))

    def _define(self, function, typed):
        where = typed.location
        scope = self.describe(
            "DISubprogram",
            name=where.function,
            linkageName=function.name,
            file=self._file(where.filename),
            line=where.line,
            type=self.describe("DISubroutineType", types=self._module.add_metadata([])),
            unit=self._unit,
        )
        function.set_metadata("dbg", scope)
        super()._define(function, typed)

    @contextlib.contextmanager
    def defining(self, function, context):
        function.attributes.add("sanitize_thread")
        yield _LocatedBody(self, function, context)
        for block in function.blocks:
            if not block.is_terminated:
                ir.IRBuilder(block).unreachable()

    def finish(self):
        """Nothing is marked for inlining: Clang decides that."""
        return str(self._module)


class _LocatedBody(Body):
    def _statement(self, node):
        if isinstance(node, Line):
            self.builder.debug_metadata = self.module.describe(
                "DILocation", line=node.location.line, scope=self.builder.function.metadata["dbg"]
            )
        else:
            super()._statement(node)
