from tests.ops.conftest import configure, default_engine  # noqa: F401
