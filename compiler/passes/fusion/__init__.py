"""Fusion: which computes share a kernel, which are stored, and in what layout."""
