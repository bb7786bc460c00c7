"""Quantisation casts: `api` checks, `dispatch` routes, `kernels` or `reference` computes."""
