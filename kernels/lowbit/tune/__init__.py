"""The GEMM tuner: `python -m lowbit.tune`. It has no public Python interface."""
