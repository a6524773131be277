"""These tests run on the double, or with `--hardware` on a real card.

Either changes the process for good, so they are run by themselves: `pytest tests/gpu`.
"""

import shutil
import tempfile
from pathlib import Path

import pytest

from tests.engine.conftest import engine, naive, open_engine, workers  # noqa: F401
from tests.gpu import double as doubles
from tests.gpu.double import assembling
from tests.ops.conftest import configure, default_engine  # noqa: F401

_DOUBLE = pytest.StashKey()
_ASSEMBLER = pytest.StashKey()
_OBSTACLE = pytest.StashKey()  # Why nothing can run.


def pytest_addoption(parser):
    parser.addoption("--hardware", action="store_true", help="use a real GPU, not the double")
    parser.addoption("--no-ptxas", action="store_true", help="do not assemble the double's kernels")
    parser.addoption("--double-seed", type=int, default=0, help="for delays and orders of threads")


def pytest_configure(config):
    here = Path(__file__).parent.resolve()
    paths = (config.invocation_params.dir / x.partition("::")[0] for x in config.args)
    if not all(path.resolve().is_relative_to(here) for path in paths):
        raise pytest.UsageError("tests/gpu needs a process of its own; run it by itself")


def pytest_sessionstart(session):
    """By now the run has its own cache, and no test has been imported."""
    config = session.config
    if config.getoption("hardware"):
        from weftline.engine import EngineError, gpu, hooks

        try:
            hooks.card_of(gpu(0))
        except EngineError as error:
            config.stash[_OBSTACLE] = str(error)
    elif shutil.which("gcc") is None:
        config.stash[_OBSTACLE] = "the double of the CUDA driver needs gcc"
    else:
        folder = tempfile.TemporaryDirectory(prefix="weftline-double-")
        config.add_cleanup(folder.cleanup)
        doubles.build(folder.name)
        config.stash[_DOUBLE] = doubles.install(seed=config.getoption("double_seed"))
        from weftline.ops.gpu import cublas

        cublas._NAMES[:] = [doubles.NAME]  # It stands in for that too.
        if assembling.PTXAS and not config.getoption("no_ptxas"):
            config.stash[_ASSEMBLER] = assembling.Assembler(Path(folder.name))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if _OBSTACLE in item.config.stash:
        pytest.skip(item.config.stash[_OBSTACLE])


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item):
    """Before any fixture waits for work that the test has left held."""
    if _DOUBLE in item.config.stash:
        item.config.stash[_DOUBLE].relent()


@pytest.fixture(autouse=True)
def _tidy_card(request):
    yield
    stash = request.config.stash
    if _DOUBLE in stash:
        errors = [stash[_DOUBLE].error(card) for card in range(2)]
        stash[_DOUBLE].reset()
        assert "double" in request.fixturenames or not any(errors), "the test killed a context"
    if _ASSEMBLER in stash and (complaints := stash[_ASSEMBLER].complaints()):
        pytest.fail("\n".join(complaints), pytrace=False)


@pytest.fixture
def double(request):
    """Its controls."""
    if _DOUBLE not in request.config.stash:
        pytest.skip("this needs the double's controls")
    return request.config.stash[_DOUBLE]


@pytest.fixture
def card():
    from weftline.engine import gpu

    return gpu(0)


@pytest.fixture
def arrays_on_the_card(monkeypatch, card):
    """For tests that were written for the CPU."""
    from tests.gpu import placing

    placing.move_to(card, monkeypatch)


@pytest.fixture
def run_child(request):
    """As `run_script`. On the double the script starts with it installed, as `double`."""
    from tests.children import run_script

    def run(source, *, capabilities=None, **options):
        if capabilities is not None:
            request.getfixturevalue("double")
        if _DOUBLE in request.config.stash:
            options["prelude"] = doubles.prelude(capabilities)
        return run_script(source, **options)

    return run
