"""One package per op: its rules, its ladder, and a file for each rung."""

from kernels.ops import diag, diff, euclidean_dist, gcd, histc

VARIANTS = {
    "diff": diff.LADDER,
    "diag": diag.LADDER,
    "gcd": gcd.LADDER,
    "histc": histc.LADDER,
    "euclidean_dist": euclidean_dist.LADDER,
}
