"""Runs @triton.jit kernels on CPU tensors by executing the compiler's own IR."""
