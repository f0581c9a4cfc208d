"""What benchmarks.ops does that needs no GPU."""

import pytest
import torch

import kernels
from benchmarks import copies, ops
from benchmarks.op_workloads import HEADLINES, MECHANISMS


def test_a_release_runs_beside_this_copy():
    release, x = copies.release(str(copies.ROOT)), torch.randn(9, requires_grad=True)
    assert release.diff is not kernels.diff
    assert torch.equal(release.diff(x), kernels.diff(x))


def test_an_unknown_release_is_an_error():
    with pytest.raises(ValueError, match="no-such-release"):
        copies.release("no-such-release")


@pytest.mark.parametrize("mechanism", MECHANISMS, ids=lambda each: each.about)
def test_each_mechanism_can_be_turned_off(mechanism):
    copies.altered(mechanism.constant, mechanism.off)


@pytest.mark.parametrize(
    ("times", "verdict"), [([104], "met"), ([130, 120, 101], "met"), ([106] * 5, "slower")]
)
def test_only_a_loss_that_repeats_fails(times, verdict):
    ours, released = ops.in_turn(lambda call: call(), iter(times).__next__, lambda: 100)
    assert ops.verdict(True, ours / released) == verdict


def test_both_pages_get_their_tables_and_keep_their_prose(tmp_path, monkeypatch):
    for name in "PAGE", "README":
        (tmp_path / name).write_text(getattr(ops, name).read_text())
        monkeypatch.setattr(ops, name, tmp_path / name)
    rows = [(race.op, race.title, "123456", *[""] * 7) for race in HEADLINES]
    ops.write_pages("A card", "its libraries.", ops.table("Headline workloads", ops.COLUMNS, rows))
    assert ops.PAGE.read_text().count("123456") == len(HEADLINES)
    assert ops.README.read_text().count("123456") == sum(race.in_readme for race in HEADLINES)
    assert "| op | workload | µs | best peer, µs |\n| --- |" in ops.README.read_text()
    assert "## Limits" in ops.README.read_text()
