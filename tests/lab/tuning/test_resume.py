import codecs
import errno
import json
import os
from contextlib import closing

import pytest
import torch

import lab
from lab.executor.cards import CARDS
from lab.tuning.bench_process import Gpu
from lab.tuning.journal import Journal
from tests.lab.launchers import DOUBLING, double

pytestmark = pytest.mark.usefixtures("pretend")
BLOCKS = [16, 32, 64, 128]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "sweep.jsonl"


def sweep(out, launcher=double, blocks=BLOCKS, **changes):
    return lab.sweep(launcher, space={"BLOCK": blocks}, out=out, **DOUBLING | changes)


def rows(out):
    text = out.read_bytes().decode("utf-8-sig")
    return [json.loads(line) for line in text.splitlines() if line.strip()]


def test_only_points_have_a_workload_a_variant_or_a_config(out):
    sweep(out)
    keys = [len(row.keys() & {"workload", "variant", "config"}) for row in rows(out)]
    assert keys == [0, 0, 3, 3, 3, 3, 0]


def test_a_finished_sweep_measures_and_writes_nothing_more(out, pretend):
    first = sweep(out)
    content, tried = out.read_bytes(), len(pretend.tried)
    assert sweep(out).points == first.points
    assert (out.read_bytes(), len(pretend.tried)) == (content, tried)


def test_a_file_cut_anywhere_resumes_with_nothing_lost_or_repeated(out):
    sweep(out)
    whole = out.read_bytes()
    ends = [index for index, byte in enumerate(whole) if byte == ord("\n")]
    for cut in {0, 1, 9, 50, *(end + step for end in ends for step in (-1, 0, 1, 2))}:
        out.write_bytes(whole[:cut])
        sweep(out)
        assert out.read_bytes().startswith(whole[: whole.rfind(b"\n", 0, cut) + 1])
        assert sorted(out.read_bytes().split()) == sorted(whole.split())


@pytest.mark.parametrize("torn", [b"", b'{"kind": "po', b'{"kind": "\xc3\r\n\r\n', b"\0\0\0\0"])
def test_a_bom_crlf_and_blank_lines_are_read_and_left_alone(out, torn):
    sweep(out, blocks=BLOCKS[:2])
    saved = codecs.BOM_UTF8 + b"\r\n" + out.read_bytes().replace(b"\n", b"\r\n \r\n")
    out.write_bytes(saved + torn)
    sweep(out)
    assert out.read_bytes().startswith(saved + b'{"kind": "point"')
    assert sorted(row["config"]["BLOCK"] for row in rows(out) if "config" in row) == BLOCKS


def test_a_full_disk_keeps_the_rows_before_it(out, monkeypatch):
    write = os.write

    def write_up_to_the_limit(file, content):
        if not os.path.samestat(os.fstat(file), out.stat()):
            return write(file, content)
        if (room := 1000 - out.stat().st_size) <= 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(file, content[:room])

    with monkeypatch.context() as patch, pytest.raises(lab.SweepError, match=r"No space.*resume"):
        patch.setattr(os, "write", write_up_to_the_limit)
        sweep(out)
    kept = out.read_bytes()
    assert 0 < sum("config" in row for row in rows(out)) < len(BLOCKS)
    assert len(sweep(out).points) == len(BLOCKS)
    assert out.read_bytes().startswith(kept)


@pytest.mark.parametrize(
    "content",
    [
        b"my notes",
        b'{"a": 1}\n',
        b'{"a": ',
        b'{\n  "format": "triton-kernel-lab-sweep"\n}\n',
        b"name,format\nx,triton-kernel-lab-sweep\n",
        b'{"workload": "w", "variant": "v", "config": {}}\n',
        b"\x89PNG\r\n\x1a\n",
        b"\0" * 100,
        b"\0" * 100_000 + b"data",
        '{"format": "triton-kernel-lab-sweep"}\n'.encode("utf-16"),
    ],
    ids=lambda content: repr(content[:16]),
)
def test_a_file_that_is_not_a_sweep_is_never_touched(out, content):
    out.write_bytes(content)
    with pytest.raises(lab.SweepError, match="not a sweep"):
        sweep(out)
    assert out.read_bytes() == content


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (b'"version": 1', b'"version": 2', "line 1.*upgrade"),
        (b'"triton": "', b'"triton": "0.', r"Triton 0\."),
        (b'"subject": "double"', b'"subject": "halve"', "sweep of halve"),
        (b'"median_us": 32', b'"median_us": "32"', "line 4: 'median_us' cannot be '32'"),
        (b'"median_us": 32', b'"median_us": NaN', "line 4: 'median_us' cannot be nan"),
        (b'{"kind": "baseline"', b'"kind": "baseline"', "line 2.*mend or delete"),
        (b"}]}\n", b"}]},\n", "line 7.*mend or delete"),
        (b'{"kind": "final"', b'my own note {"', "line 7.*mend or delete"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_and_left_as_it_is(out, old, new, words):
    sweep(out)
    content = out.read_bytes().replace(old, new)
    out.write_bytes(content)
    with pytest.raises(lab.SweepError, match=words):
        sweep(out, blocks=[256])
    assert out.read_bytes() == content


def test_points_of_another_card_kernel_or_workload_are_not_mixed_in(out, pretend):
    def edited(x, BLOCK):
        return x + x

    edited.__name__ = "double"
    sweep(out)
    content = out.read_bytes() + b'{"kind": "torn'
    out.write_bytes(content)
    for changes, words in [
        ({"launcher": edited}, "kernel was edited"),
        ({"workloads": torch.ones(5)}, "other inputs"),
        ({"reference": torch.clone}, "another reference"),
        ({"rtol": 1, "atol": 1}, "other tolerances"),
    ]:
        with pytest.raises(lab.SweepError, match=words):
            sweep(out, **changes)
    pretend.gpus = [Gpu("0", "b", CARDS["A100"])]
    with pytest.raises(lab.SweepError, match=r"H100.*A100"):
        sweep(out)
    assert out.read_bytes() == content


def test_files_of_two_cards_joined_by_hand_are_refused(out):
    sweep(out)
    out.write_bytes(out.read_bytes() + out.read_bytes().replace(b"H100", b"A100"))
    with pytest.raises(lab.SweepError, match=r"line 8.*card"):
        lab.load_sweep(out)


def test_two_sweeps_cannot_share_a_file(out):
    with closing(Journal(out)), pytest.raises(lab.SweepError, match="another sweep"):
        sweep(out)


def test_a_place_that_cannot_hold_a_file_is_named(tmp_path):
    for place in (tmp_path, tmp_path / "absent" / "sweep.jsonl"):
        with pytest.raises(lab.SweepError, match=str(place)):
            sweep(place)
