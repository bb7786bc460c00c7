"""Every reader and writer of result files."""
