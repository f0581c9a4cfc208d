from typing import Any


def pytest_collectstart(collector: Any) -> None:
    """A stored notebook covers the answer to a "Predict" with a line that running it removes."""
    if collector.path.suffix == ".ipynb" and hasattr(collector, "skip_compare"):
        collector.skip_compare += ("text/markdown",)
