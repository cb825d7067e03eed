"""The loop IR: sizes, scalar expressions, statements and kernels."""
