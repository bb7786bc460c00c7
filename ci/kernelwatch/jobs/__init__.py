"""Whole jobs: from a config and revisions to a document."""
