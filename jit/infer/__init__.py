"""Stage 2: infer and check types, turning Python's syntax tree into the typed tree."""
