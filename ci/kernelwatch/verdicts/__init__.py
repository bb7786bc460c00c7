"""From the figures of two sides to a verdict. Everything here is a pure function."""
