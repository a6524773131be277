"""The docs' examples run, their links lead somewhere, and every public name is described."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

from tests.children import run_script

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples_in(page)], ids=lambda x: x.name
)
def test_a_pages_examples_run_in_order(page):
    assert run_script("\n".join(examples_in(page))).stderr == ""


def test_the_readme_prints_what_it_says():
    assert run_script(examples_in(PAGES[0])[0]).stdout == "2000000.0\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda x: x.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([\w/]+\.md)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_list_of_operators_is_what_the_declarations_give():
    written = run_script("from weftline.tools import reference; print(reference.page(), end='')")
    assert (ROOT / "docs" / "operators.md").read_text() == written.stdout


PUBLIC_MODULES = [
    ".".join(["weftline", *path.relative_to(ROOT).with_suffix("").parts]).removesuffix(".__init__")
    for package in ("engine", "jit", "ops", "profiler")
    for path in sorted((ROOT / package).rglob("*.py"))
    if "\n__all__ = " in path.read_text()
]


def public_objects(module):
    """What `__all__` names, and the members that our code gives to the classes among them."""
    for name in module.__all__:
        yield name, (found := getattr(module, name))
        for base in found.__mro__ if inspect.isclass(found) else ():
            members = vars(base) if base.__module__.startswith("weftline") else ()
            yield from ((f"{name}.{x}", getattr(found, x)) for x in members if x[0] != "_")


@pytest.mark.parametrize("module", PUBLIC_MODULES)
def test_every_public_name_has_a_docstring_and_a_place_in_the_docs(module):
    text = "".join(page.read_text() for page in PAGES)
    code = re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL)
    mentioned = set(re.findall(r"\w+", " ".join(code)))
    found = dict(public_objects(importlib.import_module(module)))
    described = {k: v for k, v in found.items() if callable(v) or isinstance(v, property)}
    assert [name for name, each in described.items() if not inspect.getdoc(each)] == []
    assert {name for name in found if name.split(".")[-1] not in mentioned} == set()
