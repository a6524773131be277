import os
import subprocess
import sys
import types
from importlib import metadata

import pytest

from tests.children import run_script
from weftline.tools import cli, output

COMMAND = [sys.executable, "-m", "weftline.tools"]


@pytest.fixture
def bench(monkeypatch):
    module = types.ModuleType("weftline.tools.bench")
    module.add_arguments = lambda parser: parser.add_argument("--status", type=int)
    module.run = lambda arguments: arguments.status
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return module


def test_help_lists_every_subcommand_and_loads_none():
    child = run_script("""
        import contextlib, sys
        from weftline.tools import cli

        with contextlib.suppress(SystemExit):
            cli.main(["--help"])
        heavy = {"numpy", "rich", "weftline.engine"}
        heavy |= {f"weftline.tools.{name}" for name in cli.SUBCOMMANDS}
        assert not heavy & set(sys.modules)
    """)
    for name in cli.SUBCOMMANDS:
        assert name in child.stdout


def test_a_subcommand_gets_its_arguments_and_sets_the_status(bench):
    assert cli.main(["bench", "--status", "7"]) == 7


def test_it_prints_its_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main(["--version"])
    assert capsys.readouterr().out == metadata.version("weftline") + "\n"


def test_an_interrupt_ends_the_command_quietly(bench):
    def interrupted(arguments):
        raise KeyboardInterrupt

    bench.run = interrupted
    assert cli.main(["bench"]) == 130


@pytest.mark.parametrize(
    "argv", [[], ["dmeo"], ["info", "extra"], ["demo", "--order", "0"], ["bench", "--lis"]]
)
def test_bad_arguments_get_the_usage(argv, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(argv)
    assert "usage: weftline" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("subcommand", "name"),
    [
        ("demo", "WEFTLINE_MODE"),
        ("info", "WEFTLINE_WORKERS"),
        ("tune", "WEFTLINE_TUNER"),
        ("demo", "WEFTLINE_PROFILE"),
        ("info", "WEFTLINE_PROFILE"),
    ],
)
def test_a_bad_setting_gets_one_line(subcommand, name):
    environment = os.environ | {name: "bad\n/value"}
    child = subprocess.run([*COMMAND, subcommand], env=environment, capture_output=True, text=True)
    assert child.returncode == 2
    (line,) = child.stderr.splitlines()
    assert line.startswith(f"weftline: {name} must")
    assert not child.stdout


def test_a_closed_pipe_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        child = subprocess.run([*COMMAND, "demo"], stdout=pipe, stderr=subprocess.PIPE)
    assert (child.returncode, child.stderr) == (141, b"")


def test_a_piped_table_keeps_each_row_on_one_line_and_as_it_was_given(capsys):
    name = "[bold] float32[:, :] " * 10
    output.table(("name", "time"), [(name, "1 s")])
    assert name in capsys.readouterr().out


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(None, "unmeasured"), (4.3e-10, "0.43 ns"), (999.9e-6, "1 ms"), (12.34, "12.3 s")],
)
def test_durations_have_three_figures_and_a_unit(seconds, text):
    assert output.duration(seconds) == text
