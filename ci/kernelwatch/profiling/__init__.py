"""What profilers and Triton can tell of the kernels that a call launches."""
