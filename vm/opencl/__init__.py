"""Runs a program's device instructions. Only programs that have any import pyopencl."""
