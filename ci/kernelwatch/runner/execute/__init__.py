"""The executor, which owns the worker processes and carries steps out in them."""
