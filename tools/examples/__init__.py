"""Short programs on the public API alone. docs/examples.md walks through them."""
