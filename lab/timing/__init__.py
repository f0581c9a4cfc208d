"""Honest timings: measured on a GPU in a worker process, or replayed from a recording."""
