"""The `done` that an asynchronous operator is given."""

from weftline.engine import compiled
from weftline.engine.core.state import Ticket
from weftline.engine.core.tickets import deallocate_done
from weftline.engine.errors import EngineError


class Done(compiled.carrier(Ticket, deallocate_done)):  # type: ignore[misc]
    """Call it once, from any thread: `done()` for success, `done(exception)` for failure."""

    __slots__ = ("__weakref__",)

    def __call__(self, error: BaseException | type[BaseException] | None = None, /) -> None:
        if isinstance(error, type) and issubclass(error, BaseException):
            error = error()
        if error is not None and not issubclass(type(error), BaseException):
            raise TypeError(f"done() takes an exception or nothing, got {type(error).__name__}")
        if not compiled.call_done(self, error):
            raise EngineError("done() was called twice for one operator")
