"""Passes for quantised tensors, which they find by form, whichever ops they came from."""
