"""Which of head's changes are to a benchmark, and which to the code under test."""
