"""The `weftline` command."""

__all__: list[str] = []
