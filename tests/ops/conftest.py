import contextlib

import pytest


@pytest.fixture(autouse=True)
def default_engine():
    """`ops` has only this engine. A test must leave it no work stuck and no failure unreported."""
    # This file can be loaded before the run has its own cache, which importing the engine fills.
    from tests.engine.harness import closed_gates, raised_by
    from weftline import engine

    yield
    while closed_gates:
        closed_gates.pop().open()
    assert raised_by(engine.waitall) is None


@pytest.fixture
def configure():
    """`engine.configure`, until the test ends."""
    from tests.engine.harness import closed_gates
    from weftline import engine
    from weftline.engine.options import Choices

    yield engine.configure
    while closed_gates:
        closed_gates.pop().open()
    with contextlib.ExitStack() as afterwards:
        afterwards.callback(engine.configure, **Choices()._asdict())
        engine.waitall()
