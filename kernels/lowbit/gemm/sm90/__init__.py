"""Hopper's kernels, in Gluon. All run on the one `pipeline`."""
