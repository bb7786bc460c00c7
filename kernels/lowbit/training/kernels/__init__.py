"""The Triton kernels of `grouped_linear`. `passes` strings them together."""
