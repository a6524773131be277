"""The rivals. Each gives rounds for the harness, or `Missing` if it is not installed."""
