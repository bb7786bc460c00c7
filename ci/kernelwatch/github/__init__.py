"""Talking to GitHub: the REST adapter, and the pull-request bot built on it."""
