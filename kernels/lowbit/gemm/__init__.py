"""Every matrix product. `launch` picks between the kernels of `sm90` and `portable`."""
