"""Checking, timing and checking again: the one way in which any workload is measured."""
