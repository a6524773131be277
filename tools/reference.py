"""Writes docs/operators.md from the declarations: `python -m weftline.tools.reference`."""

import inspect
import itertools
from collections.abc import Iterator

from weftline.ops.declaration import Operator, operators

_HEADING = """\
# Operators

Each follows NumPy's function of that name, as [Arrays](arrays.md) describes. Those marked † are
also methods of `NDArray`. `python -m weftline.tools.reference` writes this page.
"""


def page() -> str:
    return "\n".join([_HEADING, *_sections()])


def _sections() -> Iterator[str]:
    for family, members in itertools.groupby(sorted(operators.values(), key=_family), _family):
        rows = "".join(map(_row, members))
        yield f"## {family.capitalize()}\n\n| function | result |\n|---|---|\n{rows}"


def _family(operator: Operator) -> str:
    return str(operator.rule.__module__.rpartition(".")[2])


def _row(operator: Operator) -> str:
    signature = operator.signature.replace(return_annotation=inspect.Signature.empty)
    summary = " ".join(operator.summary.split()).replace("|", r"\|")
    aliases = "".join(f" Also `{alias}`." for alias in operator.aliases)
    return f"| `{operator.name}{signature}`{' †' * operator.is_method} | {summary}{aliases} |\n"


if __name__ == "__main__":
    print(page(), end="")
