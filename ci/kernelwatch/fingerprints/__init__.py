"""Showing, without timing it, that two revisions give the GPU the same work.

A fingerprint describes the very CUDA graph that the timer replays. Two equal fingerprints must
mean equal work, so whatever cannot be described raises `NotUnderstood`. Two different ones mean
nothing, and only cost a full measurement. Importing this package imports nothing.
"""
