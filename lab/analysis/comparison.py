"""Right or wrong: comparisons that NaN never passes, since NaN marks unwritten memory."""

from collections.abc import Callable
from typing import Any

import torch

Check = Callable[[Any], str | None]  # from a result to what is wrong with it, if anything


def close_to(expected: Any, rtol: float | None = None, atol: float | None = None) -> Check:
    """Same shape, dtype and values. With no tolerances, those of `torch.testing` apply."""

    def check(result: Any) -> str | None:
        if _plainly_close(result, expected, rtol or 0, atol or 0):
            return None
        try:
            torch.testing.assert_close(result, expected, rtol=rtol, atol=atol, check_device=False)
        except (AssertionError, TypeError) as mismatch:
            return " ".join(str(mismatch).split()) + _nan_hint(result)
        return None

    return check


def equal_to(expected: torch.Tensor) -> Check:
    return close_to(expected, rtol=0, atol=0)


def _plainly_close(result: Any, expected: Any, rtol: float, atol: float) -> bool:
    """The usual case, without the half second of imports that `assert_close` starts with."""
    if not (isinstance(result, torch.Tensor) and isinstance(expected, torch.Tensor)):
        return False
    if len({(each.shape, each.dtype, each.device) for each in (result, expected)}) > 1:
        return False
    if rtol == atol == 0:
        return torch.equal(result, expected)
    return expected.itemsize >= 4 and torch.allclose(result, expected, rtol, atol)


def _nan_hint(result: Any) -> str:
    if isinstance(result, torch.Tensor) and (count := int(result.isnan().sum())):
        return f". It holds {count:,} NaN, which is how an element that was never written shows up."
    return ""
