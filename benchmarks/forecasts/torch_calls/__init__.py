"""Whole calls that the model was not developed on, with their times on an H100."""
