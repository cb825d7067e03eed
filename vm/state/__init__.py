"""Tensors that outlive a run: what users hold, where it lies, and how a run changes it."""
