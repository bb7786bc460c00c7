"""The kernels in plain Triton, which run on any GPU."""

from lowbit.gemm.portable.rows import portable_gemm

__all__ = ["portable_gemm"]
