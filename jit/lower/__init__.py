"""Stage 4: lower the typed tree to LLVM IR for the CPU."""
