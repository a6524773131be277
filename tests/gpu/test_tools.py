"""The commands, on a machine with a card."""

import json

from weftline.tools import cli


def test_the_benchmark_measures_its_gpu_rows(tmp_path):
    rows, saved = ["gpu-bandwidth", "gpu-launch"], tmp_path / "out.json"
    assert cli.main(["bench", "--quick", "--only", *rows, "--json", str(saved)]) == 0
    measured = json.loads(saved.read_text())["rows"]
    assert [row["name"] for row in measured] == rows
    assert all(case["median"] > 0 for row in measured for case in row["cases"])


def test_info_names_the_card(capsys):
    assert cli.main(["info"]) == 0
    assert "gpu(0)" in capsys.readouterr().out
