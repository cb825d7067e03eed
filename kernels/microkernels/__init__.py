"""Microkernels: the innermost loops of contractions on a CPU, written on the LLVM builder.

A microkernel computes one register tile of a GEMM. `schedule/cpu/tiling.py` puts the loops round
it, and calls it by the statement `ir.loops.MicrokernelCall`.

For another instruction or operand type of the GEMM:
1. Emit its inner step in `gemm.py`, beside `dot_of_bytes`, and choose it in `multiply_add`.
2. Say which CPUs have it in `base/target.py`, and which operand types it takes in
   `Contraction.as_multiplied`. Packing follows from those types.
   `has_byte_dot` and `dot_of_bytes` mean x86's unsigned by signed. Any type but float32 is summed
   as int32, so a bfloat16 step also changes `Contraction.of` and `_Body.word`.
3. If it changes the best shape of tile, say so in `tile_sizes.py`.

A microkernel with another contract gets a file here, with a class that has a `name` and a `define`
as `gemm.Microkernel` does. It also needs a statement in `ir/loops.py`, a case for that statement
in `codegen/llvm/functions.py`, and a form in `schedule/cpu/forms.py` that emits it.

Either way, add a case to tests/kernels/microkernels. OpenCL's microkernel is written inline by
`codegen/opencl/functions.py`.
"""
