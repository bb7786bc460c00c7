"""Autograd, recipes and modules over the casts and the GEMMs. It holds no kernels."""
