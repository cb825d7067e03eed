"""A small model for every op, at the sizes and in the layouts that real models give it."""
