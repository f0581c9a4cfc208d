"""Run kernels on the CPU, record what they do, and name their mistakes."""
