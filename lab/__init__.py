"""Trace, check, time and draw Triton kernels, with or without a GPU."""
