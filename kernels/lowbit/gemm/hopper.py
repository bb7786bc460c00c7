"""The Hopper kernel under its first name."""

from lowbit.gemm.sm90.rows import hopper_gemm

__all__ = ["hopper_gemm"]
