"""Timers and checks. This package imports torch, so only measuring processes import it."""
