"""The `weftline` command."""
