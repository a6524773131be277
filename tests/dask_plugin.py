"""A pytest plugin that runs Dask's own tests on our scheduler: `make test-dask`.

Ours becomes the default, and also "sync", which Dask's `assert_eq` asks for by name. With
`--stock-scheduler` nothing is replaced, which shows what fails without us.
"""

import dask
import dask.base
import pytest

# Dask declares these in a file that it does not install.
MARKERS = ["array_expr", "flaky", "gpu", "network", "normal_and_array_expr", "slow"]


def pytest_addoption(parser):
    parser.addoption("--stock-scheduler", action="store_true", help="leave Dask's schedulers")


def pytest_configure(config):
    for name in MARKERS:
        config.addinivalue_line("markers", f"{name}: one of Dask's")
    if not config.getoption("--stock-scheduler"):
        from weftline.engine.dask import get

        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        patch.setitem(dask.base.named_schedulers, "sync", get)
        patch.setitem(dask.config.config, "scheduler", get)


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker("network")])
    items[:] = [x for x in items if not x.get_closest_marker("network")]


def pytest_terminal_summary(terminalreporter):
    from weftline import engine

    terminalreporter.write_line(f"tasks run by Weftline: {engine.stats()['completed']}")
