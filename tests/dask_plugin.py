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
    """Leaves out the network, and makes up for test settings that Dask does not install."""
    config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker("network")])
    items[:] = [x for x in items if not x.get_closest_marker("network")]
    for item in items:
        if item.get_closest_marker("array_expr"):
            item.add_marker(pytest.mark.skip("needs Dask's array.query-planning setting"))
        elif "mocker" in item.fixturenames and not config.pluginmanager.hasplugin("pytest_mock"):
            item.add_marker(pytest.mark.skip("needs pytest-mock"))
        elif item.name == "test_nanquantile_all_nan":  # It expects a warning to be raised.
            item.add_marker(pytest.mark.filterwarnings("error::RuntimeWarning"))


def pytest_terminal_summary(terminalreporter):
    from weftline import engine

    terminalreporter.write_line(f"tasks run by Weftline: {engine.stats()['completed']}")
