"""Microkernels: the innermost loops of contractions on a CPU, written on the LLVM builder.

A microkernel computes one register tile of a GEMM. `dots` has the instructions, and `formats` the
layout of quantised weights. docs/adding-a-microkernel.md tells how to add to either.
"""
