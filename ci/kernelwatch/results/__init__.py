"""Stored results, ours and other tools': finding them, reading them and comparing them."""
