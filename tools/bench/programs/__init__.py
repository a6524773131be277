"""Scripts that the benchmark runs in child processes."""
