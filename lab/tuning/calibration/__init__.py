"""Microbenchmarks that measure the constants of the forecast on a real card."""
