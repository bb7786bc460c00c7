"""Differentiable grouped matrix products in low precision, and an MoE block built on them."""
