"""The runtime's machine code, written on the LLVM builder. `vm.runtime` compiles and caches it."""
