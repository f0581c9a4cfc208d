"""The exercises, one module for each notebook of the course."""
