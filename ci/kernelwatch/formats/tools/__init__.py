"""One reader for each tool, which knows what its columns and fields mean."""
