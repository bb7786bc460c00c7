"""Finding the tensors in any value, and reading their bytes."""
