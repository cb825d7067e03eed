"""Turns a program into a C library: its kernels, the native runtime, and the host in `vm/c/`."""
