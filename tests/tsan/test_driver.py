"""How `make tsan` judges a run. None of this needs Clang."""

import pytest

from tests.tsan import __main__ as driver
from tests.tsan.__main__ import Run

RACE = "SUMMARY: ThreadSanitizer: data race /src/engine/core/parking.py:58 in unlock\n"
CLEAN, RACY = Run(0, True, ""), Run(0, True, RACE)


def test_missing_tools_get_the_command_that_installs_them(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "apt-get install clang-19 libclang-rt-19-dev llvm-19" in driver.main([])


@pytest.mark.parametrize(
    ("planted", "real", "complaint"),
    [
        (CLEAN, CLEAN, "the planted race was not reported"),
        (RACY, RACY, "1 reports"),
        (RACY, Run(3, True, ""), "ended with status 3"),
        (RACY, Run(0, False, ""), "never loaded the instrumented core"),
    ],
)
def test_a_run_that_proves_nothing_or_has_a_report_fails(
    monkeypatch, tmp_path, planted, real, complaint
):
    runs = iter([planted, real])
    monkeypatch.setattr(driver, "OUTPUT", tmp_path)
    monkeypatch.setattr(driver.toolchain, "find", lambda: None)
    monkeypatch.setattr(driver, "run_sanitized", lambda *arguments: next(runs))
    assert complaint in driver.main([])
