"""A wheel that is built from the sdist has every file of the packages, and neither has tests."""

import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGES = ["engine", "jit", "ops", "profiler", "tools"]


def build(kind, source):
    """With the setuptools that is installed, so that nothing is downloaded."""
    program = f"from setuptools import build_meta; build_meta.build_{kind}('dist')"
    child = subprocess.run([sys.executable, "-c", program], cwd=source, capture_output=True)
    assert child.returncode == 0, child.stderr.decode()
    (built,) = (source / "dist").iterdir()
    return built


def files_under(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_the_packages_ship_whole_and_the_tests_do_not(tmp_path):
    pytest.importorskip("setuptools", minversion="70.1")  # The first that builds wheels alone.
    source = tmp_path / "source"
    litter = shutil.ignore_patterns("__pycache__", ".*")
    for package in PACKAGES:
        shutil.copytree(ROOT / package, source / package, ignore=litter)
    wanted = files_under(source)
    shutil.copytree(ROOT / "tests", source / "tests", ignore=litter)
    for name in ("MANIFEST.in", "README.md", "pyproject.toml", "setup.cfg"):
        shutil.copy(ROOT / name, source)

    with tarfile.open(build("sdist", source)) as sdist:
        sdist.extraction_filter = getattr(tarfile, "data_filter", None)
        sdist.extractall(tmp_path / "unpacked")
    (unpacked,) = (tmp_path / "unpacked").iterdir()
    assert not (unpacked / "tests").exists()

    with zipfile.ZipFile(build("wheel", unpacked)) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert shipped == {f"weftline/{name}" for name in wanted}
    assert {f"weftline/{package}/py.typed" for package in PACKAGES} <= shipped
