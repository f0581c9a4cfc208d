"""The tuning bench: check and time a space of configs, keep the results, and draw them."""
