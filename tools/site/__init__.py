"""The course and the docs as static pages: `make site`."""
