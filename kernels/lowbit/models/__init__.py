"""Whole models: converting them, and making them work with the libraries that they come from."""
