import pytest

from lab.cli import main

KERNEL = """\
import sys, torch, triton
import triton.language as tl
@triton.jit
def fill(out_ptr, STEP: tl.constexpr, BLOCK: tl.constexpr):
    tl.store(out_ptr + tl.program_id(0) * STEP + tl.arange(0, BLOCK), tl.program_id(0))
out = torch.zeros(16, device="cuda")
"""


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(body, *arguments, before=()):
        (tmp_path / "script.py").write_text(KERNEL + body)
        status = main(["run", *before, "script.py", *arguments])
        return status, "".join(capsys.readouterr())

    return run


def test_a_script_gets_its_arguments_its_folder_and_its_card(run, tmp_path):
    (tmp_path / "beside_the_script.py").write_text("STEP = 8")
    status, text = run(
        "from beside_the_script import STEP\nfor _ in range(3): fill[(2,)](out, STEP, 8)\n"
        "print(__name__, sys.argv[1:], out.sum().item(), torch.cuda.get_device_name())",
        *("--card", "mine", "-h"),
        before=["--card", "L4"],
    )
    assert status == 0
    assert text.splitlines() == [
        "__main__ ['--card', 'mine', '-h'] 8.0 NVIDIA L4",
        "Checked 3 launches: 0 findings, 0 notes.",
    ]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("fill[(2,)](out, 4, 8)\nsys.exit(0)", "script.py:5: race: "),
        ("fill[(3,)](out, 8, 8)", "script.py:5: out-of-bounds: "),
        ("fill[(1,)](out, 8, 6)", "script.py:5: does-not-compile: "),
        ("fill[(1,)](out, 8, 8, num_warps=64)", "script.py:4: out-of-resources: "),
        ("fill[(1,)](out.cpu(), 8, 8)", 'File "script.py", line 7'),
        ("def broken(:", "SyntaxError"),
    ],
)
def test_a_finding_or_an_error_fails_the_run_and_names_its_line(run, body, words):
    status, text = run(body)
    assert status == 1 and words in text


@pytest.mark.filterwarnings("ignore:Times on the virtual")
def test_a_script_is_tuned_by_forecasts_and_its_other_configs_are_checked(run):
    status, text = run(
        "configs = [triton.Config({'STEP': step}) for step in (4, 8)]\n"
        "tuned = triton.autotune(configs, key=[])(fill)\n"
        "launch = lambda: tuned[(2,)](out, BLOCK=8)\n"
        "launch()\nprint(len(tuned.configs_timings), triton.testing.do_bench(launch) > 0)"
    )
    assert status == 1 and "2 True" in text and "script.py:5: race: " in text


def test_the_scripts_own_status_is_kept(run):
    assert run("sys.exit(3)")[0] == 3


def test_a_launch_past_the_limits_runs_unchecked_and_the_next_is_checked(run):
    status, text = run(
        "big = torch.empty(2**25 + 1, dtype=torch.int8, device='cuda')\n"
        "fill[(2,)](big, 8, 8)\nassert big[8] == 1\nfill[(2,)](out, 4, 8)"
    )
    assert status == 1 and "ran unchecked" in text and "race" in text and "Error" not in text


def test_the_report_is_saved_after_a_finding_too(run, tmp_path):
    status, _ = run("fill[(2,)](out, 8, 8)\nfill[(3,)](out, 8, 8)", "--report", "views.html")
    page = (tmp_path / "views.html").read_text()
    assert status == 1 and page.index("fill (launch 2)") < page.index("fill (launch 1)")
    assert page.count('class="kl-frames"') == 2 and "out-of-bounds" in page


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--card", "H1"], "try one of"),
        (["--report", "script.py"], "must end in .html"),
        (["--report", "nowhere/views.html"], "folder that exists"),
        (["missing.py"], "no file missing.py"),
    ],
)
def test_bad_input_is_refused_before_the_script_runs(run, options, words):
    status, text = run("print('it ran')", before=options)
    assert status == 2 and words in text and "it ran" not in text
