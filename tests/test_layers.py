"""Imports point one way, tools to ops or profiler to engine to jit, and public names exist."""

import ast
import importlib
import importlib.util
from pathlib import Path

import pytest

from tests.children import run_script

LAYERS = ["jit", "engine", "ops", "profiler", "tools"]  # Each may import those before it.
ROOT = Path(__file__).parent.parent


def modules_of(layer):
    for path in sorted((ROOT / layer).rglob("*.py")):
        yield path, ".".join(["weftline", *path.relative_to(ROOT).with_suffix("").parts])


def layers_imported(source, module):
    """Imports inside functions and under `TYPE_CHECKING` count too."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            written = "." * node.level + (node.module or "")
            origin = importlib.util.resolve_name(written, module.rpartition(".")[0])
            names += [f"{origin}.{alias.name}" for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("weftline.")}


@pytest.mark.parametrize(
    "source",
    [
        "import weftline.engine.core",
        "from weftline import engine",
        "from ..engine import Var",
        "def late():\n    from .. import engine",
    ],
)
def test_every_spelling_of_an_import_is_seen(source):
    assert layers_imported(source, "weftline.jit.kernels") == {"engine"}


@pytest.mark.parametrize("layer", LAYERS)
def test_no_layer_imports_one_above_it(layer):
    allowed = set(LAYERS[: LAYERS.index(layer) + 1]) - ({"ops"} if layer == "profiler" else set())
    found = {name: layers_imported(path.read_text(), name) for path, name in modules_of(layer)}
    assert found
    assert {name: used - allowed for name, used in found.items() if used - allowed} == {}


def test_importing_a_layer_loads_none_above_it():
    child = run_script(f"""
        import importlib, sys

        for layer in {LAYERS}:
            importlib.import_module("weftline." + layer)
            print(*(name for name in {LAYERS} if "weftline." + name in sys.modules))
    """)
    assert child.stdout.splitlines() == [" ".join(LAYERS[: at + 1]) for at in range(len(LAYERS))]


@pytest.mark.parametrize("layer", LAYERS)
def test_every_name_in_all_resolves(layer):
    for path, name in modules_of(layer):
        if "__all__" in path.read_text():
            module = importlib.import_module(name.removesuffix(".__init__"))
            names = getattr(module, "__all__", [])
            assert [each for each in names if not hasattr(module, each)] == []
            assert len(set(names)) == len(names)


@pytest.mark.parametrize("layer", ["jit", "engine", "ops", "profiler"])
def test_a_library_package_declares_its_public_names(layer):
    names = importlib.import_module(f"weftline.{layer}").__all__
    assert names
    assert not any(name.startswith("_") for name in names)


@pytest.mark.parametrize("layer", ["ops", "profiler"])
def test_a_layer_uses_only_the_public_names_of_the_engine(layer):
    from weftline import engine

    used = set()
    for path, _ in modules_of(layer):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("weftline.engine"):
                used |= {f"{node.module}.{alias.name}"[len("weftline.") :] for alias in node.names}
            elif isinstance(node, ast.Attribute):
                used.add(ast.unparse(node).lstrip("_"))
    public = {f"engine.{name}" for name in engine.__all__}
    public |= {f"engine.hooks.{name}" for name in engine.hooks.__all__}
    assert "engine.hooks" in used
    assert {name for name in used if name.startswith("engine.")} - public == set()
