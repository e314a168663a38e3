"""Machine code for kernels: explicit-vector LLVM IR, from one generator for every vector width."""
