"""Comparing the kernels that two revisions compile to, for GPUs that are not there."""
