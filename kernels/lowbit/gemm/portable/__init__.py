"""The kernels in plain Triton, which run on any GPU."""
