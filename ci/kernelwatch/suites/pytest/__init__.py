"""pytest-benchmark's tests."""
