"""What every gcd kernel shares: a vote, and torch's sign for the most negative integer."""

import triton
import triton.language as tl


def _ends_below_zero(other: int) -> bool:
    """Whether Euclid's last remainder descends from -128 rather than from `other`."""
    a, b, negative = 128, other, True
    while b:
        a, b, negative = b, a % b, not negative
    return negative


# An int8 is -128 too often to skip, but its partners are few enough to have a bit each.
LOW_SIGNS, HIGH_SIGNS = (
    tl.constexpr(sum(_ends_below_zero(start + bit) << bit for bit in range(64)))
    for start in (0, 64)
)


@triton.jit
def any_lane(condition: tl.tensor) -> tl.tensor:
    return tl.max(condition.to(tl.int32)) > 0


@triton.jit
def with_torchs_sign(x: tl.tensor, y: tl.tensor, gcd: tl.tensor) -> tl.tensor:
    """The most negative integer has no magnitude, so torch's Euclid may end below zero.

    Only repeating its steps gives the same sign. A block with no such lane skips them.
    """
    if x.dtype == tl.int8:
        x, y = x.to(tl.int32), y.to(tl.int32)
        other = tl.abs(tl.maximum(x, y))
        signs = tl.where(other < 64, tl.cast(LOW_SIGNS, tl.uint64), tl.cast(HIGH_SIGNS, tl.uint64))
        negative = (signs >> (other & 63).to(tl.uint64)).to(tl.int32) & 1
        gcd = tl.where((tl.minimum(x, y) == -128) & (negative != 0), -gcd, gcd)
    elif x.dtype.is_int_signed():
        most_negative: tl.constexpr = -(1 << (x.dtype.primitive_bitwidth - 1))
        if x.dtype != tl.int64:  # the GPU has no narrower arithmetic
            x, y = x.to(tl.int32), y.to(tl.int32)
        least = tl.minimum(x, y)
        if tl.min(least) == most_negative:
            affected = least == most_negative
            a = tl.where(affected, tl.where(x == most_negative, x, tl.abs(x)), 0)
            b = tl.where(y == most_negative, y, tl.abs(y))
            while any_lane(a != 0):
                remainder = b % tl.where(a != 0, a, 1)
                a, b = remainder, tl.where(a != 0, a, b)
            gcd = tl.where(affected, b.to(gcd.dtype), gcd)
    return gcd
