"""Every cast: `api` checks the arguments, and `kernels` or `reference` computes."""
