"""The ThreadSanitizer run of the compiled core. `make tsan` starts it; see docs/verification.md."""
