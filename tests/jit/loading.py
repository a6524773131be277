"""Turns generated source into kernels. The compiler reads files, so each module gets a real one."""

import itertools
import textwrap
import types

HEADER = "import math\nimport numpy as np\nfrom weftline import jit\n"

_numbers = itertools.count()


def load(folder, source):
    """A module that holds `source`, with `math`, `np` and `jit` imported."""
    module = types.ModuleType(f"generated_{next(_numbers)}")
    path = folder / f"{module.__name__}.py"
    module.__file__ = str(path)
    text = HEADER + textwrap.dedent(source)
    path.write_text(text, encoding="utf-8")
    exec(compile(text, path, "exec"), vars(module))
    return module
