import os
import re

import numpy as np
import pytest

from weftline.jit import backend, cache
from weftline.tools import cli, info


@pytest.fixture
def facts(monkeypatch, capsys):
    def run(**environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, str(value))
        assert cli.main(["info"]) == 0
        lines = capsys.readouterr().out.splitlines()
        return dict(re.split(r"\s{2,}", line, maxsplit=1) for line in lines)

    return run


def test_versions_settings_and_target_come_one_to_a_line(facts):
    shown = facts(WEFTLINE_WORKERS=3, WEFTLINE_MODE=" Naive ", OMP_NUM_THREADS=2)
    assert shown["NumPy"] == np.__version__
    assert shown["Workers"].startswith("3 ")
    assert shown["Threads per kernel"].startswith("at most 2")
    assert (shown["Mode"], shown["Devices"]) == ("naive", "cpu(0)")
    assert shown["Target"] == backend.host().triple
    assert "LLVM" in shown["Compiler"]


def test_only_vector_extensions_that_are_present_are_listed():
    features = "+sse4.2,-avx512f,+avx2,+vaes,+popcnt"
    assert info.vector_extensions(features) == ["avx2", "sse4.2"]
    assert info.vector_extensions("") == []


def test_only_the_caches_own_files_are_counted(facts, tmp_path):
    (tmp_path / f"{'a' * 64}.o").write_bytes(bytes(2**19))
    (tmp_path / "notes.txt").write_bytes(bytes(2**19))
    shown = facts(WEFTLINE_CACHE_DIR=tmp_path)
    assert shown["Cache folder"] == str(tmp_path)
    assert shown["Cache"].startswith("1 entry, 0.50 MiB")


@pytest.mark.parametrize(
    ("name", "reason"),
    [("file", "not a folder"), ("file/below", "cannot be created"), ("open", "other users may")],
)
def test_an_unusable_cache_is_explained(facts, tmp_path, name, reason):
    (tmp_path / "file").touch()
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o777)
    state = facts(WEFTLINE_CACHE_DIR=tmp_path / name)["Cache"]
    assert state.startswith("unusable") and reason in state


def test_another_users_cache_is_explained(facts, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    assert "belongs to another user" in facts(WEFTLINE_CACHE_DIR=tmp_path)["Cache"]


def test_having_no_home_is_explained(facts, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: None)
    assert "set WEFTLINE_CACHE_DIR" in facts()["Cache"]
