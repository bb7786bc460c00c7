"""The timers. Most of this package imports torch, so only measuring processes import it."""
