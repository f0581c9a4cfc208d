"""Right or wrong: comparisons that NaN never passes, since NaN marks unwritten memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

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


def like_reference(
    reference: Callable[..., Any], args: tuple[Any, ...], rtol: float | None, atol: float | None
) -> Check:
    expected = reference(*args)
    if expected is None:
        raise ValueError("the reference returned None; it must return the right answer")
    if any(torch.is_tensor(each) and each.isnan().any() for each in tree_leaves(expected)):
        raise ValueError(
            "the reference's answer holds NaN, which cannot be told from an element that was "
            "never written; choose inputs that give none"
        )
    return close_to(expected, rtol, atol)


def mismatches(
    result: torch.Tensor, expected: torch.Tensor, rtol: float, atol: float
) -> torch.Tensor:
    """True for each wrong element."""
    if rtol == atol == 0 or not (expected.is_floating_point() or expected.is_complex()):
        return result != expected
    return ~torch.isclose(result, expected, rtol, atol)


def _plainly_close(result: Any, expected: Any, rtol: float, atol: float) -> bool:
    """The usual case, without the half second of imports that `assert_close` starts with."""
    if not (isinstance(result, torch.Tensor) and isinstance(expected, torch.Tensor)):
        return False
    if len({(each.shape, each.dtype, each.device) for each in (result, expected)}) > 1:
        return False
    is_precise = rtol == atol == 0 or expected.itemsize >= 4
    return is_precise and not mismatches(result, expected, rtol, atol).any()


def _nan_hint(result: Any) -> str:
    if isinstance(result, torch.Tensor) and (count := int(result.isnan().sum())):
        return f". It holds {count:,} NaN, which is how an element that was never written shows up."
    return ""
