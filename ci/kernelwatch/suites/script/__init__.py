"""Existing benchmark scripts, run as they are. Each timing call that one makes is a case."""
