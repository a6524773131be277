import gc
import os
import signal
import tempfile

import pytest

collect_ignore = ["gpu"]  # Those run when named, in a process of their own.


def pytest_configure(config):
    """Keep the run, child processes included, off the user's cache and settings."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts deaf to it.
    if hasattr(config, "workerinput"):  # One of pytest-xdist's processes, which inherit all this.
        return
    for name in [name for name in os.environ if name.startswith("WEFTLINE_")]:
        del os.environ[name]
    os.environ.pop("OMP_NUM_THREADS", None)
    folder = tempfile.TemporaryDirectory(prefix="weftline-tests-")
    config.add_cleanup(folder.cleanup)
    os.environ["WEFTLINE_CACHE_DIR"] = folder.name
    if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):  # Or each child would parse all our source.
        os.environ["PYTHONPYCACHEPREFIX"] = os.path.join(folder.name, "bytecode")


@pytest.fixture(autouse=True, scope="module")
def _freeze_earlier_objects():
    """Many tests collect garbage, which would otherwise walk all that the run has loaded."""
    gc.collect()
    gc.freeze()
