"""The device that a run measures on: which it is, its lock and its health."""
