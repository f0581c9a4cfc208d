"""Honest timings: the timer, sweeps of configs, their file, and the course's recordings."""
