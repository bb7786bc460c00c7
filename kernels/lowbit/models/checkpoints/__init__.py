"""Loading and saving transformers' checkpoints: our own, and those of other libraries."""
