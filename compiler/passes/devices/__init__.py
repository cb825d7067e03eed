"""Passes that place kernels and tensors on the host or the device."""
