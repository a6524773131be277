import base64
import json
import re
import zlib

import pytest

from tests.children import run_script
from weftline import engine, jit
from weftline.ops import sym
from weftline.tools import cholesky, cli
from weftline.tools.demo import broadcast, factorisation, failure

DEMO = ["demo", "--order", "95"]

pytestmark = pytest.mark.usefixtures("configure")  # The demo leaves `workers` fixed.


@pytest.fixture(autouse=True)
def few_runs(monkeypatch):
    for example in (factorisation, broadcast, failure):
        monkeypatch.setattr(example, "RUNS", 1)


def test_the_demo_passes_and_prints_the_error(capsys):
    workers = engine.stats()["workers"]
    assert cli.main(DEMO) == 0
    text = capsys.readouterr().out
    assert re.search(r"OperatorError: \[.*failure.py:\d+: ValueError: Global reduction not", text)
    assert "Operator 'argmax' failed on cpu(0); 2 dependent operators were skipped." in text
    assert text.count("The tuner chose") == 2
    assert text.endswith("All checks passed.\n")
    assert "\x1b" not in text
    assert engine.stats()["workers"] == workers


@pytest.mark.parametrize(
    ("setting", "claim"),
    [
        ({"WEFTLINE_WORKERS": "1"}, "ok: push returned normally"),
        ({"WEFTLINE_MODE": "naive"}, "ok: in naive mode the push itself"),
    ],
)
def test_the_demo_passes_with_one_worker_or_none(setting, claim):
    script = f"""
        from weftline.tools import cli
        from weftline.tools.demo import broadcast, failure

        broadcast.RUNS = failure.RUNS = 1
        raise SystemExit(cli.main({DEMO}))
    """
    child = run_script(script, env=setting | {"PYTHONIOENCODING": "ascii"})
    assert claim in child.stdout
    assert not child.stderr


def skip_the_update(tile, left, right):
    pass


def spoil_the_panel(tile, inverse):
    tile[...] = tile @ inverse.T * (1 + 1e-8)


def forget_the_addend():
    return sym.var("left") + 0 * sym.var("right")


@jit.kernel
def ignore_the_axis(data, axis, out):
    for i in range(len(out)):
        out[i] = failure.index_of_largest(data[i])


@jit.kernel
def never_refuse(data, axis, out):
    if axis is not None:
        for i in range(len(out)):
            out[i] = failure.index_of_largest(data[i, :] if axis == 1 else data[:, i])


@pytest.mark.parametrize(
    ("module", "name", "broken", "claim"),
    [
        (cholesky, "subtract_product", skip_the_update, "the factor matches"),
        (cholesky, "solve_panel", spoil_the_panel, "the factor matches"),
        (broadcast, "broadcast_add", forget_the_addend, "the sums equal"),
        (failure, "argmax", ignore_the_axis, "argmax on axis 0"),
        (failure, "argmax", never_refuse, "the kernel's ValueError"),
    ],
)
def test_a_wrong_result_fails_the_demo(monkeypatch, capsys, module, name, broken, claim):
    monkeypatch.setattr(module, name, broken)
    assert cli.main(DEMO) == 1
    text = capsys.readouterr().out
    assert f"FAILED: {claim}" in text
    assert "All checks passed" not in text


def test_dependents_that_run_after_the_failure_fail_the_demo(monkeypatch, capsys):
    push = engine.push
    monkeypatch.setattr(engine, "push", lambda *args, **named: push(*args, **named, always=True))
    assert cli.main(DEMO) == 1
    assert "FAILED: both dependent operators were skipped" in capsys.readouterr().out


def test_the_demo_leaves_a_report_to_open(tmp_path, capsys):
    report = tmp_path / "report.html"
    assert cli.main([*DEMO, "--report", str(report)]) == 0
    assert "in a browser" in " ".join(capsys.readouterr().out.split())
    packed = max(re.findall(r"[\w+/=]+", report.read_text()), key=len)
    assert "invert_lower" in json.loads(zlib.decompress(base64.b64decode(packed)))["strings"]


@pytest.mark.parametrize("name", ["missing/report.html", "file/report.html", "."])
def test_a_report_that_cannot_be_written_stops_the_demo_before_it_starts(tmp_path, capsys, name):
    (tmp_path / "file").touch()
    assert cli.main([*DEMO, "--report", str(tmp_path / name)]) == 2
    output, errors = capsys.readouterr()
    assert not output and "cannot write" in errors
