"""Ordinary pytest tests, whose calls into the project become cases."""
