"""`weftline profile`."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.profiler.reports import Trace, read_rows
from weftline.tools import cli


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def profile(source, *arguments, status=0):
    Path("script.py").write_text("from weftline import engine\n" + textwrap.dedent(source))
    command = [sys.executable, "-m", "weftline.tools", "profile", *(arguments or ["script.py"])]
    child = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert child.returncode == status, child.stderr
    return child


def test_the_script_gets_its_arguments_and_its_output_to_itself():
    script = """
        import sys

        engine.push(int, name="step")
        print(__name__, sys.argv)
    """
    child = profile(script, "script.py", "--", "-o", "--epochs", "3")
    assert child.stdout == "__main__ ['script.py', '--', '-o', '--epochs', '3']\n"
    assert "Profile Statistics" in child.stderr
    assert Trace("profile.json").names() == ["step"]
    assert "step" in Path("profile.html").read_text()


def test_a_safe_path_is_left_as_it_is(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONSAFEPATH", "1")
    child = profile("import sys; print(sys.path)", "-q", "--", "script.py")
    assert repr(str(tmp_path)) not in child.stdout


def test_each_output_is_of_the_kind_that_its_suffix_says():
    child = profile("engine.hooks.Allocation(9)", "-q", "-o", "a.csv", "-o", "b", "script.py")
    assert not child.stderr
    assert read_rows("a.csv") == [("<unk>:allocation", 9, 0, 9, 0)]
    assert Trace("b").names() == []


@pytest.mark.parametrize(
    ("ending", "status"),
    [("1 / 0", 1), ("import sys; sys.stderr.close(); sys.exit(7)", 7)],
)
def test_the_report_is_written_and_the_status_kept_however_the_script_ends(ending, status):
    profile(f"engine.submit(int).result()\n{ending}", status=status)
    assert Trace("profile.json").names() == ["int"]


def test_a_script_that_does_not_compile_leaves_the_last_report():
    Path("profile.json").write_text("earlier")
    assert "SyntaxError" in profile("def", status=1).stderr
    assert Path("profile.json").read_text() == "earlier"


def test_an_interrupt_cancels_what_is_queued():
    script = """
        def for_ever():
            engine.push(for_ever)

        for_ever()
        raise KeyboardInterrupt
    """
    assert not profile(script, "-q", "script.py", status=130).stderr
    assert {*Trace("profile.json").names()} == {"for_ever"}


def test_the_script_is_the_main_module_for_pickle_even_after_its_last_line():
    script = """
        import atexit, multiprocessing

        def greet():
            print("hello")

        def spawn():
            child = multiprocessing.get_context("spawn").Process(target=greet)
            child.start()
            child.join()

        if __name__ == "__main__":
            atexit.register(spawn)
    """
    assert profile(script).stdout == "hello\n"


@pytest.mark.parametrize("arguments", [["no/script.py"], ["-o", "no/a.json", "script.py"]])
def test_a_bad_path_gets_one_line_and_nothing_runs(arguments, capsys):
    Path("script.py").write_text("print('it ran')")
    assert cli.main(["profile", *arguments]) == 2
    output, errors = capsys.readouterr()
    (line,) = errors.splitlines()
    assert "No such file" in line
    assert (output, os.listdir()) == ("", ["script.py"])


def test_a_script_given_as_the_output_is_not_overwritten(capsys):
    Path("script.py").write_text("pass")
    assert cli.main(["profile", "-o", "script.py", "script.py"]) == 2
    assert "not written to a Python file" in capsys.readouterr().err
    assert Path("script.py").read_text() == "pass"
