"""Right or wrong: comparisons that NaN never passes, since NaN marks unwritten memory."""

from collections.abc import Callable
from typing import Any

import torch

Check = Callable[[Any], str | None]  # from a result to what is wrong with it, if anything


def close_to(expected: Any, rtol: float | None = None, atol: float | None = None) -> Check:
    """Same shape, dtype and values. With no tolerances, those of `torch.testing` apply."""

    def check(result: Any) -> str | None:
        try:
            torch.testing.assert_close(result, expected, rtol=rtol, atol=atol, check_device=False)
        except (AssertionError, TypeError) as mismatch:
            return " ".join(str(mismatch).split()) + _nan_hint(result)
        return None

    return check


def equal_to(expected: torch.Tensor) -> Check:
    return close_to(expected, rtol=0, atol=0)


def _nan_hint(result: Any) -> str:
    if isinstance(result, torch.Tensor) and (count := int(result.isnan().sum())):
        return f". {count} of the results are NaN, which is how elements never written show up."
    return ""
