import re

import pytest

from weftline.engine import options
from weftline.tools import cli, tune


@pytest.fixture(autouse=True)
def two_cores_and_few_launches(monkeypatch):
    monkeypatch.setattr(options, "usable_cores", lambda: 2)
    monkeypatch.setattr(tune, "_BACK_TO_BACK", 10)
    monkeypatch.setattr(tune, "_AFTER_A_PAUSE", 2)


def rows(text, body):
    return [re.split(r"\s{2,}", line) for line in text.splitlines() if line.startswith(body)]


def test_each_body_gets_overheads_at_four_sizes_and_a_break_even(capsys):
    assert cli.main(["tune"]) == 0
    text = capsys.readouterr().out
    assert "on 2 threads" in text
    for body in ("cheap:", "costly:"):
        *sizes, summary = rows(text, body)
        assert [len(row) for row in sizes] == [5] * 4
        assert re.fullmatch(r"[\d.]+ [num]?s", summary[1])
        assert all(re.fullmatch(r"[\d,]+|unmeasured", cell) for cell in summary[2:])


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("WEFTLINE_WORKERS", "1", "only one worker"),
        ("WEFTLINE_MODE", "naive", "In naive mode"),
        ("WEFTLINE_MODE", "shuffle", "In shuffle mode"),
        ("OMP_NUM_THREADS", "1", "OMP_NUM_THREADS allows"),
    ],
)
@pytest.mark.thorough
def test_with_one_thread_it_says_why_and_shows_only_costs(monkeypatch, capsys, name, value, reason):
    monkeypatch.setenv(name, value)
    assert cli.main(["tune"]) == 0
    text = capsys.readouterr().out
    assert reason in text
    assert [len(row) for row in rows(text, ("cheap:", "costly:"))] == [2, 2]


def test_many_workers_do_not_make_up_for_one_core(monkeypatch, capsys):
    monkeypatch.setattr(options, "usable_cores", lambda: 1)
    monkeypatch.setenv("WEFTLINE_WORKERS", "4")
    assert cli.main(["tune"]) == 0
    assert "only one usable core" in capsys.readouterr().out


def test_break_even_is_where_half_the_serial_time_equals_the_overhead():
    assert tune.break_even(overhead=8.0, cost=0.25) == 64
