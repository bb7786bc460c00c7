"""What runs in the measuring processes. It needs only the standard library and asv-runner."""
