import pytest


@pytest.fixture
def open_engine():
    """Makes engines. A test must leave them with no work stuck and no failure unreported."""
    # This file can be loaded before the run has its own cache, which importing the engine fills.
    from tests.engine.harness import closed_gates, raised_by
    from weftline.engine import Engine, EngineError

    engines, unreported = [], []

    def make(**options):
        engines.append(Engine(**options))
        return engines[-1]

    yield make
    while closed_gates:
        closed_gates.pop().open()
    for engine in engines:
        try:
            unreported.append(raised_by(engine.waitall))  # `close` has no timeout.
        except EngineError:  # The test has closed it.
            continue
        engine.close()
    assert not any(unreported)


@pytest.fixture
def workers(request):
    return getattr(request, "param", 2)


@pytest.fixture
def engine(open_engine, workers):
    return open_engine(workers=workers)


@pytest.fixture
def naive(open_engine):
    return open_engine(mode="naive")
