"""Passes that make allocations manifest, and then plan them."""
