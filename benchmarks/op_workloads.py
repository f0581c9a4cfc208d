"""The inputs that the ops are timed on, and the speed that each must reach on an H100."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import triton.language as tl
from torch import bfloat16, float16, float32, float64, int8, int16, int32, int64, uint8

from lab.tuning.subjects.ops import OPS
from lab.tuning.subjects.ops.data import sample
from lab.tuning.subjects.ops.euclidean_dist import rows

Args = tuple[Any, ...]


@dataclass(frozen=True)
class Race:
    op: str
    about: str
    build: Callable[[], Args]  # the call's arguments, on the GPU
    over_torch: float | None = None  # at least this many times eager torch's speed
    over_floor: float | None = None  # at most this many times the memory floor
    over_peer: float = 0.9  # and at least this many times the best peer's speed
    backward: bool = False
    in_readme: bool = False

    @property
    def title(self) -> str:
        return f"{self.about}, backward" if self.backward else self.about


@dataclass(frozen=True)
class Mechanism:
    about: str
    race: Race  # on which it gains
    constant: str  # in `kernels.ops`
    off: Any  # the constant's value that turns it off


def from_lab(op: str, workload: str, *targets: Any, **more: Any) -> Race:
    """One of the workloads that the course records."""
    known = OPS[op].workload(workload)
    return Race(op, known.about, partial(known.build, "cuda"), *targets, **more)


def normal(*shape: int, dtype: torch.dtype = float32, seed: int = 0) -> torch.Tensor:
    return sample("normal", shape, dtype, "cuda", seed)


def whole(*shape: int, dtype: torch.dtype = int32, below: int | None = None) -> torch.Tensor:
    """Integers from 0 up to `below`, or from the dtype's whole range."""
    info = torch.iinfo(dtype)
    low, high = (info.min, info.max) if below is None else (0, below)
    return torch.randint(low, high, shape, dtype=dtype, device="cuda")


def pairs(*shape: int, **kind: Any) -> Args:
    return whole(*shape, **kind), whole(*shape, **kind)


def points(n: int, m: int, depth: int, dtype: torch.dtype = float32) -> Args:
    return normal(n, depth, dtype=dtype), normal(m, depth, dtype=dtype, seed=1)


def batches(count: int, n: int, depth: int, dtype: torch.dtype = float32) -> Args:
    return tuple(normal(count, n, depth, dtype=dtype, seed=seed) for seed in (0, 1))


def clustered(n: int, depth: int, clusters: int = 10) -> Args:
    return (rows("clustered", n, depth, "cuda", 0, clusters),) * 2


def tight_clusters(n: int, depth: int) -> Args:
    return (1000 * normal(2, depth, seed=1)[whole(n, below=2)] + normal(n, depth),) * 2


def near_copies(n: int, depth: int) -> Args:
    x = normal(n, depth)
    return x, x[torch.randperm(n)] + 1e-3 * normal(n, depth, seed=1)


def shifted(n: int, depth: int, dtype: torch.dtype = float32) -> Args:
    return (normal(n, depth, dtype=dtype) + 100,) * 2


def photo_patches() -> Args:
    from skimage import data

    photo = torch.tensor(data.astronaut(), device="cuda") / 255
    patches = photo.unfold(0, 8, 4).unfold(1, 8, 4).reshape(-1, 192)
    return (patches[torch.randperm(len(patches))[:8192]],) * 2


def values(kind: str, bins: int, length: int = 2**26) -> Args:
    if kind == "heavy-tailed":
        return 0.01 * normal(length) / normal(length, seed=1), bins, -4, 4
    if kind == "nine tenths zeros":
        return normal(length) * (whole(length, below=10) == 0), bins, -4, 4
    return sample(kind, (length,), device="cuda"), bins, -4, 4


diff, diag, gcd = partial(Race, "diff"), partial(Race, "diag"), partial(Race, "gcd")
histc, dist = partial(Race, "histc"), partial(Race, "euclidean_dist")
pull = partial(dist, backward=True)

HEADLINES = (
    from_lab("diff", "last axis", 1.15, 1.05, over_peer=0.98, in_readme=True),
    from_lab("diff", "first axis", 0.97, 1.05),
    from_lab("diff", "third order", 3.0, 1.2, over_peer=1.0),
    from_lab("diff", "last axis", over_peer=0.97, backward=True, in_readme=True),
    diff("8192² fp16", lambda: (normal(8192, 8192, dtype=float16),), 1.5, 1.2, 1.0),
    diff("8192² int8", lambda: (whole(8192, 8192, dtype=int8),), over_peer=1.0),
    diff("8192², n=12", lambda: (normal(8192, 8192), 12), over_peer=1.5, in_readme=True),
    diff("8192², prepend", lambda: (normal(8192, 8192), 1, -1, normal(8192, 1)), over_peer=0.97),
    diff("2^26", lambda: (normal(2**26),), 0.97, 1.05),
    diff("2^23 × 8", lambda: (normal(2**23, 8),), 1.15, 1.05),
    from_lab("diag", "vector to matrix", 1.0, 1.05, in_readme=True),
    gcd("2^24 int8", partial(pairs, 2**24, dtype=int8), over_peer=3.0),
    from_lab("gcd", "int16", 3.5),
    from_lab("gcd", "int32", 2.8, in_readme=True),
    from_lab("gcd", "int64", 4.0),
    *(
        from_lab("histc", name, 2.3, 1.1, over_peer=0.97, in_readme=name == "normal")
        for name in ("normal", "uniform", "constant", "16 bins")
    ),
    from_lab("histc", "4000 bins", 2.3, 1.25),
    *(
        histc(f"2^26 {kind}, {bins} bins", partial(values, kind, bins), 2.3, over_floor)
        for kind in ("uniform", "constant")
        for bins, over_floor in ((16, 1.1), (4000, 1.25))
    ),
    *(
        histc(f"2^26 {kind}, {bins} bins", partial(values, kind, bins), over_peer=least)
        for kind in ("normal", "constant")
        for bins, least in ((30_000, 1.5), (65_536, 1.5), (1_000_000, 0.97))
    ),
    histc("2^26 normal, own range", lambda: (normal(2**26),), 2.0),
    dist("8192², D=3", partial(points, 8192, 8192, 3), 4.5),
    dist("8192², D=128", partial(points, 8192, 8192, 128), 2.3, in_readme=True),
    dist("8192², D=128, x + 100 with itself", partial(shifted, 8192, 128), 2.0),
    dist("8192², D=128, 10 clusters", partial(clustered, 8192, 128)),
    dist("8192², D=192, patches of a photograph", photo_patches, over_peer=1.3),
    dist("4096², D=1024", partial(points, 4096, 4096, 1024), 1.5),
    dist("8192², D=128, fp16", partial(points, 8192, 8192, 128, float16), 2.5),
    pull("8192², D=3", partial(points, 8192, 8192, 3), over_peer=2.0),
    pull("8192², D=128", partial(points, 8192, 8192, 128), over_peer=1.5, in_readme=True),
    pull("8192², D=128, shuffled near copies", partial(near_copies, 8192, 128), over_peer=1.0),
    pull("4096², D=1024", partial(points, 4096, 4096, 1024), over_peer=1.5),
)

OTHER_SHAPES = (
    diff("1000²", lambda: (normal(1000, 1000),)),
    diff("4095 × 4097, first axis", lambda: (normal(4095, 4097), 1, 0)),
    diff("4096², transposed", lambda: (normal(4096, 4096).T,)),
    diff("2^23 × 3, first axis", lambda: (normal(2**23, 3), 1, 0)),
    diff("2^23 × 2", lambda: (normal(2**23, 2),)),
    diff("255³, middle axis", lambda: (normal(255, 255, 255), 1, 1)),
    diff("4096², every other column", lambda: (normal(4096, 8192)[:, ::2],)),
    diff("4096² fp64", lambda: (normal(4096, 4096, dtype=float64),)),
    diff("4096² complex64", lambda: (normal(4096, 4096, dtype=torch.complex64),)),
    diff("8191 × 8192 int8, first axis", lambda: (whole(8191, 8192, dtype=int8), 1, 0)),
    diff("8192 × 8200 fp16, first axis", lambda: (normal(8192, 8200, dtype=float16), 1, 0)),
    diff("2^25 + 1 bf16", lambda: (normal(2**25 + 1, dtype=bfloat16),)),
    diff("65535 × 1001 fp16", lambda: (normal(65535, 1001, dtype=float16),)),
    diff("8192², first axis, n=3", lambda: (normal(8192, 8192), 3, 0)),
    diff("4096², first axis, append", lambda: (normal(4096, 4096), 1, 0, None, normal(1, 4096))),
    diff("8192², first axis, n=2", lambda: (normal(8192, 8192), 2, 0), backward=True),
    diag("1001 to a matrix", lambda: (normal(1001),)),
    diag("8191 int8 to a matrix", lambda: (whole(8191, dtype=int8),)),
    diag("4095 fp64, offset 6", lambda: (normal(4095, dtype=float64), 6)),
    from_lab("diag", "matrix to vector"),
    gcd("10^6 + 1 int32", partial(pairs, 10**6 + 1)),
    gcd("2^24 uint8", partial(pairs, 2**24, dtype=uint8)),
    gcd("2^24 int16 below 10", partial(pairs, 2**24, dtype=int16, below=10)),
    gcd("2^24 int32 below 10", partial(pairs, 2**24, below=10)),
    gcd("2^24 + 1 int32 below 1000", partial(pairs, 2**24 + 1, below=1000)),
    gcd("2^24 int64 below 100", partial(pairs, 2**24, dtype=int64, below=100)),
    gcd("2^24 int32 with one 12", lambda: (whole(2**24), torch.tensor(12, device="cuda"))),
    gcd("4096 × 1 with 4096", lambda: (whole(4096, 1, below=100), whole(4096, below=100))),
    gcd("4096², one transposed", lambda: (whole(4096, 4096).T, whole(4096, 4096))),
    histc("10^6 + 1, 100 bins", partial(values, "normal", 100, 10**6 + 1)),
    histc("10^6 + 1, own range", lambda: (normal(10**6 + 1),)),
    histc("2^16, 50000 bins", partial(values, "normal", 50_000, 2**16)),
    histc("2^20, 8000 bins", partial(values, "uniform", 8000, 2**20)),
    *(
        histc(f"2^24 + 1, {bins} bins", partial(values, "uniform", bins, 2**24 + 1))
        for bins in (1, 1000, 10_000, 30_000, 100_000)
    ),
    *(
        histc(f"2^26 {kind}, {bins} bins", partial(values, kind, bins))
        for kind in ("heavy-tailed", "nine tenths zeros")
        for bins in (100, 65_536, 1_000_000)
    ),
    histc("2^24, half of them at min", lambda: (normal(2**24).relu(), 100, 0, 4)),
    histc("4096², transposed", lambda: (normal(4096, 4096).T, 100, -4, 4)),
    histc("4096², every other column", lambda: (normal(4096, 8192)[:, ::2], 100, -4, 4)),
    histc("2^24 fp64", lambda: (normal(2**24, dtype=float64), 100, -4, 4)),
    histc("2^24 int32", lambda: (whole(2**24, below=1000), 100, 0, 1000)),
    histc("2^24 int64", lambda: (whole(2**24, dtype=int64, below=1000), 100, 0, 1000)),
    *(
        dist(f"{n} × {m}, D={depth}", partial(points, n, m, depth))
        for n, m, depth in (
            (1000, 1000, 64),
            (1024, 1024, 128),
            (1024, 1024, 1024),
            (4096, 4096, 16),
            (4096, 4096, 17),
            (4095, 4097, 100),
            (4096, 4096, 128),
            (3000, 3000, 256),
            (2048, 2048, 4096),
            (256, 256, 16384),
            (2**18, 1, 128),
            (2**18, 8, 64),
            (16, 2**16, 256),
            (2**17, 50, 32),
            (2**18, 16, 128),
            (2**20, 32, 16),
            (2**18, 50, 7),
            (128, 128, 65536),
            (600, 600, 65536),
        )
    ),
    dist("4096², D=128, transposed", lambda: (normal(128, 4096).T, normal(128, 4096, seed=1).T)),
    dist("64 × 256², D=64", partial(batches, 64, 256, 64)),
    dist("4096², D=128, fp64", partial(points, 4096, 4096, 128, float64)),
    dist("2048², D=1024, fp64", partial(points, 2048, 2048, 1024, float64)),
    dist("4096², D=1024, bf16", partial(points, 4096, 4096, 1024, bfloat16)),
    dist("4096², D=16, fp16", partial(points, 4096, 4096, 16, float16)),
    dist("4096², D=128, fp16, x + 100 with itself", partial(shifted, 4096, 128, float16)),
    dist("4096², D=128, 10 clusters", partial(clustered, 4096, 128)),
    dist("4096², D=512, shuffled near copies", partial(near_copies, 4096, 512)),
    dist("4096², D=512, 100 clusters", partial(clustered, 4096, 512, 100)),
    dist("4096², D=512, 10 clusters", partial(clustered, 4096, 512)),
    pull("256², D=16384", partial(points, 256, 256, 16384)),
    pull("8192², D=16", partial(points, 8192, 8192, 16)),
    pull("262144 × 8, D=64", partial(points, 2**18, 8, 64)),
    pull("131072 × 64, D=32", partial(points, 2**17, 64, 32)),
    pull("131072 × 100, D=128", partial(points, 2**17, 100, 128)),
    pull("65536 × 32, D=768", partial(points, 2**16, 32, 768)),
    pull("65536 × 256, D=768", partial(points, 2**16, 256, 768)),
    pull("4095 × 4097, D=100", partial(points, 4095, 4097, 100)),
    pull("8192², D=128, x + 100 with itself", partial(shifted, 8192, 128)),
    pull("8192², D=128, 10 clusters", partial(clustered, 8192, 128)),
    pull("8192², D=128, 2 clusters 1000 widths apart", partial(tight_clusters, 8192, 128)),
    pull("8192², D=192, patches of a photograph", photo_patches),
    pull("4096², D=128, fp64", partial(points, 4096, 4096, 128, float64)),
    pull("2048², D=1024, fp64", partial(points, 2048, 2048, 1024, float64)),
    pull("768², D=128, fp64", partial(points, 768, 768, 128, float64)),
    pull("128 × 320², D=320", partial(batches, 128, 320, 320)),
    pull("16 × 512², D=256, fp64", partial(batches, 16, 512, 256, float64)),
    pull("8192², D=128, fp16", partial(points, 8192, 8192, 128, float16)),
    pull("4096², D=1024, fp16", partial(points, 4096, 4096, 1024, float16)),
    pull("4096², D=1024, bf16", partial(points, 4096, 4096, 1024, bfloat16)),
)


def row(op: str, title: str) -> Race:
    (race,) = (each for each in HEADLINES + OTHER_SHAPES if (each.op, each.title) == (op, title))
    return race


def of_distance(about: str, title: str, constant: str, off: Any) -> Mechanism:
    return Mechanism(about, row("euclidean_dist", title), f"euclidean_dist.{constant}", off)


NEVER, ALWAYS = dict.fromkeys((2, 4, 8), 2**62), dict.fromkeys((2, 4, 8), -(2**62))
BY_DOT = "fast.gradient_by_dot"
MECHANISMS = (
    Mechanism("a tiny cache", row("histc", "2^16, 50000 bins"), "histc.fast.FEW_VALUES", 0),
    of_distance("tensor cores", "8192², D=128", "fast.MIN_WORK", NEVER),
    of_distance("anchors", "8192², D=128, 10 clusters", "anchors.MIN_WORK", 2**62),
    of_distance(
        "repair pair by pair",
        "4096², D=512, shuffled near copies",
        "tensor_cores.LONE_PAIR_COST",
        tl.constexpr(1000),
    ),
    of_distance("short pieces", "128 × 128, D=65536", "fast.FEW_PAIRS", 0),
    of_distance("long pieces", "600 × 600, D=65536", "fast.LONG_PIECE", 2**62),
    of_distance(
        "distances worked out again", "8192², D=3, backward", "fast.gradient.MAX_SHALLOW", 0
    ),
    of_distance(
        "direct differences", "262144 × 8, D=64, backward", "fast.MIN_GRADIENT_WORK", ALWAYS
    ),
    of_distance("tensor cores", "8192², D=128, backward", "fast.MIN_GRADIENT_WORK", NEVER),
    of_distance("shared rows", "131072 × 100, D=128, backward", "fast.gradient.MIN_STEPS", 2**20),
    of_distance("kept weights", "4096², D=1024, backward", f"{BY_DOT}.MAX_UNKEPT_DEPTH", NEVER),
    of_distance(
        "weights in the tile", "8192², D=128, backward", f"{BY_DOT}.MAX_UNKEPT_DEPTH", ALWAYS
    ),
    of_distance(
        "small tiles",
        "128 × 320², D=320, backward",
        f"{BY_DOT}.SMALL_TILE_COST",
        {True: 2**62, False: 2**62},
    ),
)
