import pytest

from tests.engine.conftest import engine, open_engine, workers  # noqa: F401
from tests.ops.conftest import configure, default_engine  # noqa: F401


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    """Reports go to the working directory unless they are told otherwise."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def session(in_own_folder):
    """MXNet's interface, running, with no continuous dumps. It is stopped when the test ends."""
    from weftline import profiler

    profiler.set_config(continuous_dump=False)
    profiler.set_state("run")
    yield
    profiler.set_config(continuous_dump=False)
    profiler.set_state("stop")
    profiler.set_config(continuous_dump=False)
