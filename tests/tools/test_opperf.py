import json
import types

import numpy as np
import pytest

from weftline import engine, ops, profiler
from weftline.ops import autograd
from weftline.ops.declaration import operators
from weftline.tools import cli
from weftline.tools.opperf import inputs, run_performance_test, timers

SMALL = {"lhs": (4, 3), "rhs": (3,)}


def measure(functions, cases, **options):
    options = {"warmup": 1, "runs": 3, "profiler": "python", "run_backward": False} | options
    return run_performance_test(functions, cases, **options)


def test_results_have_mxnets_form():
    cases = [SMALL, {"lhs": (2,), "rhs": 1.5}]
    results = measure([ops.add, ops.broadcast_mul], cases)
    assert [[*each] for each in results] == [["add"], ["multiply"]]
    for record, case in zip(results[0]["add"], cases, strict=True):
        assert [*record] == [*(f"{x}_time_add" for x in ("avg", "p50", "p90", "p99")), "inputs"]
        assert 0 < record["p50_time_add"] <= record["p90_time_add"] <= record["p99_time_add"]
        assert record["inputs"] == case


def test_a_plain_function_gets_arrays_by_position_and_its_work_is_timed(monkeypatch):
    calls, clock = [], []
    monkeypatch.setattr(timers, "time", types.SimpleNamespace(perf_counter=lambda: sum(clock)))

    def tick(x, y, seconds):
        calls.append((x.shape, y.shape, x.dtype.name, x.device))
        engine.push(clock.append, args=(seconds,))

    case = {"seconds": 5, "rhs": (2,), "lhs": (1,)}
    (result,) = measure(tick, [case], dtype="float64", ctx=engine.cpu(1), compare_numpy=True)
    assert calls == [((1,), (2,), "float64", engine.cpu(1))] * 4
    assert result["tick"][0]["avg_time_tick"] == 5000


def test_a_deferred_failure_reaches_the_caller():
    def refuse():
        raise ValueError("Global reduction not supported yet")

    def row_argmax(x, axis=None):
        return engine.push(refuse) if axis is None else x.argmax(axis)

    with pytest.raises(engine.OperatorError, match="Global reduction not supported yet"):
        measure(row_argmax, [{"data": (8, 8), "axis": 1}, {"data": (8, 8)}])
    engine.waitall()


def test_the_backward_pass_runs_in_each_timed_call():
    seen = []

    def scaled(x, y):
        seen.append((x, y, autograd.is_recording()))
        return x * y

    measure(scaled, [SMALL], run_backward=True)
    x, y, is_recording = seen[-1]
    assert is_recording
    assert x.grad.tolist() == [y.tolist()] * 4
    np.testing.assert_allclose(y.grad.asnumpy(), x.asnumpy().sum(0), rtol=1e-6)


def test_the_native_timer_tells_the_passes_apart():
    def root(x):
        return ops.sqrt(x)

    with profiler.profile() as p:
        (result,) = run_performance_test(root, [{"data": (1000,)}], ctx=engine.cpu(1), runs=1)
    (record,) = result["root"]
    times = ["avg_time_forward_root", "avg_time_backward_root"]
    assert [*record] == [*times, "max_storage_mem_alloc_cpu/1", "inputs"]
    timed = max(at for at, each in enumerate(p.events) if each.name == "sqrt")
    forward, *backward = (each.running * 1e3 for each in p.events[timed:])
    assert backward and [record[key] for key in times] == pytest.approx([forward, sum(backward)])
    assert record["max_storage_mem_alloc_cpu/1"] >= 8  # The result, and a gradient.


def test_the_command_has_columns_for_the_native_timer(capsys):
    options = ["-p", "native", "--backward", "--numpy", "-r1"]
    assert cli.main(["opperf", "add", "transpose", *options]) == 0
    heads, _, add, transpose, *_ = capsys.readouterr().out.splitlines()
    assert [each.strip() for each in heads.split("|")[3:6]] == [
        "forward (ms)",
        "backward (ms)",
        "peak memory (kB)",
    ]
    assert float(add.split("|")[3]) > 0 == float(transpose.split("|")[3])


@pytest.mark.thorough
def test_every_operator_runs_backward(capsys):
    assert cli.main(["opperf", "--backward", "-w", "0", "-r", "1", "-f", "json"]) == 0
    output, errors = capsys.readouterr()
    assert [name for each in json.loads(output) for name in each] == sorted(operators)
    assert errors == ""


def test_an_operator_that_refuses_floats_gets_integers():
    assert measure(ops.invert, [{"data": (3,)}])[0]["invert"][0]["dtype"] == "int32"
    with pytest.raises(TypeError, match="unexpected keyword"):
        measure(ops.invert, [{"data": (3,), "axis": 0}])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"profiler": "other"}, ValueError, "profiler must be"),
        ({"runs": 0}, ValueError, "1 or more"),
        ({"dtype": "float16"}, TypeError, "float16"),
    ],
)
def test_what_cannot_be_done_is_explained(options, error, message):
    with pytest.raises(error, match=message):
        measure(ops.add, [SMALL], **options)


def test_every_operator_runs_on_its_default_inputs_and_has_a_twin_in_numpy(tmp_path, capsys):
    path = tmp_path / "results.json"
    assert cli.main(["opperf", "--numpy", "-w", "0", "-r", "1", "-f", "json", "-o", str(path)]) == 0
    assert capsys.readouterr() == ("", "")
    results = {name: x for each in json.loads(path.read_text()) for name, (x,) in each.items()}
    assert [*results] == sorted(operators)
    assert [name for name, x in results.items() if f"p50_time_numpy_{name}" not in x] == []


def test_a_creating_operator_is_given_the_dtype():
    arguments = inputs.arguments_for(operators["zeros"], {"shape": (2, 3)}, np.dtype("int8"))
    assert arguments == ([], {"shape": (2, 3), "dtype": np.int8})


def test_the_command_writes_a_table_of_the_chosen_operators(capsys):
    assert cli.main(["opperf", "broadcast_add", "argm*", "--numpy", "--ctx", "cpu(1)", "-r2"]) == 0
    _, _, *rows, _, summary = capsys.readouterr().out.splitlines()
    assert [row.split()[1] for row in rows] == ["add", "argmax", "argmin"]
    assert summary.startswith("Geometric mean")


def test_the_command_skips_what_refuses_the_dtype(capsys):
    assert cli.main(["opperf", "zeros", "random.normal", "--dtype", "int8", "-r1"]) == 0
    output, errors = capsys.readouterr()
    assert "zeros" in output
    assert "skipped random.normal" in errors


def test_a_run_without_results_leaves_the_earlier_ones(tmp_path):
    (path := tmp_path / "results.md").write_text("earlier")
    assert cli.main(["opperf", "random.normal", "--dtype", "int8", "-o", str(path)]) == 2
    assert path.read_text() == "earlier"


def test_the_command_lists_operators(capsys):
    assert cli.main(["opperf", "--list", "random.*"]) == 0
    assert capsys.readouterr().out == "random.normal\nrandom.randint\nrandom.uniform\n"


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["addd"], "no operator matches"),
        (["--ctx", "gpu"], "not available"),
        (["--ctx", "tpu"], "expected a device"),
        (["--dtype", "complex64"], "not supported"),
        (["-r", "0"], "at least 1"),
        (["-o", "."], "directory"),
    ],
)
def test_bad_usage_is_explained(argv, message, capsys):
    try:
        status = cli.main(["opperf", *argv])
    except SystemExit as error:
        status = error.code
    assert status == 2
    assert message in capsys.readouterr().err
