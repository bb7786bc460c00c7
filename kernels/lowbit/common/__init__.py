"""What the casts, the GEMMs and training all use. It imports none of them."""
