"""Every Python example in the README and the docs runs, and every link leads somewhere."""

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
