import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import kernels
import lab
from kernels.checks import FLOATS
from kernels.ops.euclidean_dist import anchors, fast
from tests.kernels.references import (
    assert_true_distances,
    choices,
    gradients,
    random,
    seeded,
    shapes,
    views,
)

NO_WORK = dict.fromkeys((2, 4, 8), 0)
each_variant = pytest.mark.parametrize("variant", [None, *kernels.VARIANTS["euclidean_dist"]])


@pytest.fixture
def as_if_large(monkeypatch):
    """Small inputs take the tensor cores and the anchors, as large ones do."""
    monkeypatch.setattr(fast, "MIN_WORK", NO_WORK)
    monkeypatch.setattr(fast, "MIN_GRADIENT_WORK", NO_WORK)
    monkeypatch.setattr(fast, "ROW_COST", NO_WORK)
    monkeypatch.setattr(fast.gradient_by_dot, "LARGE_TILE_START", 0)
    monkeypatch.setattr(anchors, "MIN_ROWS", 0)
    monkeypatch.setattr(anchors, "MIN_WORK", 0)


def assert_nothing_repaired(trace):
    """Only the repair reads the inputs themselves."""
    products = [launch for launch in trace.launches if launch.name == "distance_by_dot"]
    read = {access.tensor for launch in products for access in launch.accesses}
    assert "points_ptr" in read and "x1_ptr" not in read


def awkward_rows(depth, dtype):
    """Every way that the norms can cancel or leave a type's range, side by side."""
    noise = random(20, depth, dtype=torch.double)
    signs = torch.tensor([1, -1]).repeat(10)[:, None]
    extreme = 1e2 if dtype == torch.half else 1e15
    spike = torch.cat([30 * signs, noise[:, 1:].abs()], dim=1)
    groups = [noise, noise * 1.001, 100 * signs + noise, 100 * signs + 1e-4 * noise, spike]
    groups += [
        extreme * noise,
        noise / extreme,
        torch.linspace(0.5, 1.5, 20)[:, None].expand_as(noise),
    ]
    return torch.cat(groups).to(dtype)


@seeded
@given(
    data=st.data(),
    sizes=shapes(3, 3, 40),
    batches=st.sampled_from([((), ()), ((), ()), ((2,), ()), ((2, 1), (3,)), ((0,), (1,))]),
    dtype=st.sampled_from(FLOATS),
    choice=choices("euclidean_dist"),
)
def test_matches_the_true_distance(device, data, sizes, batches, dtype, choice):
    n, m, depth = sizes
    x1 = data.draw(views([*batches[0], n, depth], dtype, device))
    x2 = data.draw(views([*batches[1], m, depth], dtype, device))
    assert_true_distances(kernels.euclidean_dist(x1, x2, **choice), x1, x2)


@each_variant
@pytest.mark.parametrize("dtype", FLOATS)
def test_rows_that_cancel(device, variant, dtype):
    x = awkward_rows(70, dtype).to(device)
    assert_true_distances(kernels.euclidean_dist(x, x, variant=variant), x, x)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("distinct", [1, 3, 150])
def test_repeated_rows_far_from_the_origin(device, dtype, distinct):
    x = (random(distinct, 24, device=device) + 100).repeat(150 // distinct, 1).to(dtype)
    assert_true_distances(kernels.euclidean_dist(x, x, variant="tensor_cores"), x, x)


@each_variant
def test_a_bad_row_spoils_only_its_own_distances(device, variant):
    x1, x2 = random(34, 20, device=device), random(29, 20, device=device, seed=1)
    x1[0, 3], x1[17, 0], x2[5, 0] = math.nan, math.inf, math.inf
    assert_true_distances(kernels.euclidean_dist(x1, x2, variant=variant), x1, x2)


@each_variant
def test_long_rows_do_not_drift(device, variant):
    x = torch.tensor([0.1, 0.3, 0.7], device=device)[:, None].expand(3, 6000)
    assert_true_distances(kernels.euclidean_dist(x, x, variant=variant), x, x)


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("batch", "depth"), [((), 128), ((), 150), ((2,), 150)])
def test_rows_cut_into_pieces(device, monkeypatch, batch, depth, dtype):
    monkeypatch.setattr(fast, "SHORT_PIECE", 32)
    monkeypatch.setattr(fast, "LONG_PIECE", 64)
    x = awkward_rows(depth, dtype)[::4].expand(*batch, -1, -1).clone().to(device)
    x[..., 1, 3], x[..., 2, -1] = math.nan, math.inf
    assert_true_distances(kernels.euclidean_dist(x, x[..., 5:, :]), x, x[..., 5:, :])


@pytest.mark.parametrize("batch", [(), (2,)])
def test_long_rows_are_not_all_left_to_the_repair(monkeypatch, batch):
    monkeypatch.setattr(fast, "MIN_WORK", NO_WORK)
    monkeypatch.setattr(fast, "FEW_PAIRS", 0)
    x1, x2 = (random(*batch, 17, 20_000, dtype=torch.double, seed=seed) for seed in (0, 1))
    trace = lab.trace(kernels.euclidean_dist, x1, x2)
    assert_true_distances(trace.result, x1, x2)
    assert_nothing_repaired(trace)


@pytest.mark.slow
@pytest.mark.parametrize(("m", "depth"), [(10, 128), (16, 128), (32, 16), (50, 7), (64, 7)])
def test_tall_and_thin_results_spill_no_registers(m, depth):
    x1, x2 = (torch.empty(rows, depth, device="meta") for rows in (2**18, m))
    assert [each.spill_bytes for each in lab.compile_report(kernels.euclidean_dist, x1, x2)] == [0]


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("depth", [32, 128, 1000, 8192])
def test_the_tensor_cores_own_rounding_is_within_the_bound(dtype, depth):
    """Rows at every angle to a positive row put pairs on both sides of the repair threshold."""
    common = random(1, depth).abs() + 1
    spike = torch.cat([common[:, :1] * depth**0.5, common[:, 1:]], dim=1)
    spread = torch.logspace(-2, 0, 256)[:, None] * random(256, depth, seed=1)
    levels = torch.linspace(1, 3, 256)[:, None].expand(256, depth)
    near = torch.cat([common + spread, spike + spread, levels])
    x = torch.cat([torch.zeros(7 * len(near), depth), near])  # keeps the centre near the origin
    x1, x2 = x.to("cuda", dtype), near.to("cuda", dtype)
    got = kernels.euclidean_dist(x1, x2, variant="tensor_cores")
    assert_true_distances(got[-len(near) :], x2, x2)


@pytest.mark.parametrize(("first", "second"), [((4, 3), (5, 3)), ((2, 1, 3, 2), (2, 4, 2))])
def test_gradcheck(device, first, second):
    x1 = random(*first, dtype=torch.double, device=device).requires_grad_()
    x2 = random(*second, dtype=torch.double, device=device, seed=1).requires_grad_()
    assert torch.autograd.gradcheck(kernels.euclidean_dist, (x1, x2), fast_mode=True)


def test_the_gradient_is_accurate_for_close_rows_and_zero_for_equal_ones(device):
    x1 = random(20, 150, device=device) + 1000
    x2 = torch.cat([x1[:5], x1 + 0.01 * random(20, 150, device=device, seed=1)])
    ours, true = ([x.to(dtype).clone().requires_grad_() for x in (x1, x2)] for dtype in FLOATS[2:])
    kernels.euclidean_dist(*ours).sum().backward()
    torch.cdist(*true, compute_mode="donot_use_mm_for_euclid_dist").sum().backward()
    for x, reference in zip(ours, true, strict=True):
        torch.testing.assert_close(x.grad, reference.grad.float(), rtol=1e-4, atol=1e-4)


@pytest.mark.usefixtures("as_if_large")
def test_anchors_keep_awkward_rows_exact_and_bad_rows_apart(device):
    x = torch.stack([awkward_rows(70, torch.float32), random(160, 70)]).to(device)
    x[0, 0, 3], x[0, 17, 0], x[0, 30:36] = math.nan, math.inf, 0
    assert_true_distances(kernels.euclidean_dist(x, x[:, 9:]), x, x[:, 9:])


@pytest.mark.usefixtures("as_if_large")
def test_anchors_leave_clusters_nothing_to_repair():
    x = 100 * random(4, 40).repeat(64, 1) + random(256, 40, seed=1)
    x1, x2 = x[:128], x[128:]
    trace = lab.trace(kernels.euclidean_dist, x1, x2)
    assert not trace.findings
    assert_true_distances(trace.result, x1, x2)
    assert_nothing_repaired(trace)


def true_distances(x1, x2):
    return torch.cdist(x1, x2, compute_mode="donot_use_mm_for_euclid_dist")


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize(
    ("depth", "others"), [(3, 500), (12, 500), (12, 502), (150, 502), (300, 500)]
)
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(torch.float32, 1e-4), (torch.double, 1e-11), (torch.half, 4e-3), (torch.bfloat16, 3e-2)],
)
def test_each_row_of_the_gradient_is_accurate(device, depth, others, dtype, tolerance):
    """Far from the origin, with partners at every closeness, and seeds of very unlike sizes.

    The weights are kept in memory unless rows are short and 16 divides the partners.
    """
    x1 = random(2, 37, depth) + 30 * random(2, 37, 1, seed=1).sign() + 100
    gaps = torch.logspace(-5, 1, 37)[:, None] * random(2, 37, depth, seed=2)
    x2 = torch.cat([x1 + gaps, x1[:, :5], random(2, others, depth, seed=3) + 100], dim=1)
    seed = random(2, 37, 42 + others, seed=4) * (
        1 if dtype.itemsize == 2 else torch.logspace(-12, 12, 37)[:, None]
    )
    args = [x.to(device, dtype) for x in (x1, x2, seed)]
    true = gradients(true_distances, *(x.double() for x in args))
    for got, want in zip(gradients(kernels.euclidean_dist, *args), true, strict=True):
        assert got.dtype == dtype
        # The saved distances have 11 bits or 8, which shows in a row whose terms cancel.
        scale = want.norm(dim=-1).mean() if dtype.itemsize == 2 else want.norm(dim=-1)
        assert ((got - want).norm(dim=-1) <= tolerance * scale).all()


FP16_SEEDS = {
    "of a mean": lambda seed: torch.full_like(seed, 2.0**-20),
    "of a scaled loss": lambda seed: 2000 * seed,
    "unlike rows": lambda seed: seed * torch.logspace(-6, 3, len(seed))[:, None],
    "a few pairs": lambda seed: seed * (seed > 3) * 1e-3,
}


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize("depth", [20, 150])
@pytest.mark.parametrize("spread", [1e-3, 1e3])
@pytest.mark.parametrize("kind", FP16_SEEDS)
def test_weights_beyond_fp16s_range_keep_its_gradient_accurate(device, kind, spread, depth):
    x1, x2 = spread * random(64, depth), spread * random(208, depth, seed=1)
    args = [x.to(device, torch.half) for x in (x1, x2, FP16_SEEDS[kind](random(64, 208, seed=2)))]
    true = gradients(true_distances, *(x.double() for x in args))
    for got, want in zip(gradients(kernels.euclidean_dist, *args), true, strict=True):
        least_step = 2.0**-24 * depth**0.5
        assert ((got - want).norm(dim=-1) <= 2e-3 * want.norm(dim=-1) + least_step).all()


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize(("spread", "size"), [(1e3, 2.0**-20), (1e-3, 1e3)])
def test_the_scale_leaves_fp16_no_pairs_to_add_one_by_one(spread, size):
    x1, x2 = spread * random(64, 20), spread * random(208, 20, seed=1)
    seed = torch.full((64, 208), size).half()
    trace = lab.trace(gradients, kernels.euclidean_dist, x1.half(), x2.half(), seed)
    finishes = [launch for launch in trace.launches if launch.name == "finish_rows"]
    read = {access.tensor for launch in finishes for access in launch.accesses}
    assert len(finishes) == 2 and "marks_ptr" in read and "grad_ptr" not in read


@pytest.mark.usefixtures("as_if_large")
def test_a_distance_that_overflows_fp16_adds_nothing_to_the_gradient(device):
    x1, x2, seed = random(40, 20), random(50, 20, seed=1), random(40, 50, seed=2)
    x1[:, 0], x2[:, 0], x2[7, 0] = -40_000, -40_000, 40_000
    args = [x.to(device, torch.half) for x in (x1, x2, seed)]
    got, _ = gradients(kernels.euclidean_dist, *args)
    args[2][:, 7] = 0
    want, _ = gradients(true_distances, *(x.double() for x in args))
    assert ((got - want).norm(dim=-1) <= 2e-3 * want.norm(dim=-1)).all()


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize("centres", [2, 40])
def test_tight_clusters_far_apart_keep_the_gradient_accurate(device, centres):
    x = 1000 * random(centres, 24).repeat(160 // centres, 1) + random(160, 24, seed=1)
    args = [each.to(device) for each in (x[:70], x[70:], random(70, 90, seed=2))]
    true = gradients(true_distances, *(each.double() for each in args))
    for got, want in zip(gradients(kernels.euclidean_dist, *args), true, strict=True):
        assert ((got - want).norm(dim=-1) <= 1e-4 * want.norm(dim=-1)).all()


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
@pytest.mark.parametrize("sound", [slice(None, None, 2), slice(5, 6)], ids=["half", "one"])
def test_a_row_that_is_not_finite_spoils_no_other_rows_gradient(device, bad, sound):
    x1, x2, seed = random(70, 24), random(90, 24, seed=1), random(70, 90, seed=2)
    spoilt = x1.index_fill(1, torch.tensor(3), bad)
    spoilt[sound] = x1[sound]
    got, _ = gradients(kernels.euclidean_dist, *(x.to(device) for x in (spoilt, x2, seed)))
    want, _ = gradients(true_distances, x1.double(), x2.double(), seed.double())
    assert ((got.cpu() - want).norm(dim=-1) <= 1e-4 * want.norm(dim=-1))[sound].all()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("n", "m", "depth"),
    [
        (900, 700, 3),
        (90, 70, 20),
        (1100, 900, 250),
        (4001, 4000, 128),
        (1999, 1201, 300),
        (352, 208, 9999),
    ],
)
def test_a_repeated_call_takes_its_own_data(n, m, depth):
    """The second and the third are replayed."""
    for seed in range(3):
        x = random(n + m, depth, seed=seed) + 30 * random(3, depth, seed=9)[torch.arange(n + m) % 3]
        x1, x2 = (each.cuda().requires_grad_() for each in x.split([n, m]))
        distances, grad = kernels.euclidean_dist(x1, x2), random(n, m, seed=seed).cuda()
        assert_true_distances(distances.detach(), x1.detach(), x2.detach())
        true = gradients(torch.cdist, x1.detach().double(), x2.detach().double(), grad.double())
        for got, want in zip(torch.autograd.grad(distances, (x1, x2), grad), true, strict=True):
            assert ((got - want).norm(dim=-1) <= 1e-4 * want.norm(dim=-1)).all()


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize("depth", [3, 20, 300])
def test_the_gradients_kernels_trace_with_no_findings(depth):
    x = random(70, depth).requires_grad_()
    assert not lab.trace(lambda: kernels.euclidean_dist(x, x + 1e-4).sum().backward()).findings


@pytest.mark.slow
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("rows", "depth"), [(4096, 128), (4096, 512), (1024, 1024)])
@pytest.mark.parametrize("is_expanded", [False, True])
def test_the_large_kernels_fit_a_card_with_little_shared_memory(is_expanded, rows, depth, dtype):
    x = torch.empty(rows, depth, dtype=dtype, device="meta", requires_grad=True)
    seed = x.new_empty(()).expand(rows, rows) if is_expanded else x.new_empty(rows, rows)
    reports = lab.compile_report(lambda: kernels.euclidean_dist(x, x).backward(seed), card="L4")
    assert "pull_by_dot" in [report.name for report in reports]
    assert [report.problem for report in reports if report.problem] == []


def test_no_partners_give_a_gradient_of_zeros(device):
    x = random(3, 2, device=device).requires_grad_()
    kernels.euclidean_dist(x, x[:0]).sum().backward()
    assert not x.grad.any()


def test_a_second_derivative_is_an_error_rather_than_zero():
    x = random(3, 2).requires_grad_()
    (grad,) = torch.autograd.grad(kernels.euclidean_dist(x, x + 1).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        grad.sum().backward()


@pytest.mark.parametrize(
    ("x2", "message"),
    [
        (torch.ones(3), r"x2 has shape \(3,\)"),
        (torch.ones(2, 4), "3 and 4"),
        (torch.ones(2, 3, dtype=torch.double), "float64"),
        (torch.ones(4, 2, 3), "5 is not 4"),
        (torch.ones(2, 3, device="meta"), "meta"),
    ],
)
def test_bad_arguments(x2, message):
    with pytest.raises(RuntimeError, match=message):
        kernels.euclidean_dist(torch.ones(5, 2, 3), x2)
