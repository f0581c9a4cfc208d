"""Each mistake gives one kind of finding, at its line. Races and garbage are elsewhere."""

import gc
import weakref

import pytest
import torch
import triton

import lab
from tests.lab.executor.helpers import kernel_of

FIRST_LINE = 3


def trace_body(body, grid=(2,), x=None, n=8, **options):
    kernel = kernel_of("x_ptr, n", body)
    return lab.trace(
        kernel[grid], torch.zeros(8, dtype=torch.int32) if x is None else x, n, **options
    )


@pytest.mark.parametrize(
    ("kind", "body", "line", "words"),
    [
        ("out-of-bounds", "i = tl.arange(0, 16)\ntl.load(x_ptr + i)", 1, "Lane 8 of program 0"),
        ("out-of-bounds", "tl.atomic_max(x_ptr - tl.program_id(0), 1)", 0, "x_ptr - 1"),
        ("out-of-bounds", "tl.store(x_ptr + n * 2**28, 1)", 0, "overflowed"),
        ("out-of-bounds", "tl.store(x_ptr + (n.to(tl.int64) << 52), 1)", 0, "no tensor"),
        ("out-of-bounds", "tl.load(n.to(tl.int64).to(x_ptr.dtype))", 0, "no tensor"),
        ("out-of-bounds", "tl.load(x_ptr.to(tl.pointer_type(tl.int64)) + 4)", 0, "as int64"),
        (
            "out-of-bounds",
            "p = x_ptr.to(tl.pointer_type(tl.int8)) + 1\ntl.load(p.to(x_ptr.dtype))",
            1,
            "misaligned",
        ),
        ("out-of-bounds", "i = tl.arange(0, 8)\ntl.gather(i, i + 1, 0)", 1, "index 8"),
        ("assertion", "tl.device_assert(tl.arange(0, 16) < n, 'a \"é\"')", 0, 'a "é"'),
        ("assertion", "assert tl.program_id(0) == 0", 0, "Program 1"),
        ("assertion", "tl.assume(n < 8)", 0, "assumption"),
        ("runaway", "i = 0\nwhile i < n:\n    tl.store(x_ptr, 1)", 1, "never leave"),
        ("runaway", "i = 1\nwhile i != n:\n    i += 2", 1, "still in this loop"),
        ("runaway", "for i in range(0, n, n - 8):\n    pass", 0, "step"),
        ("runaway", "for i in range(n << 27):\n    pass", 0, "1,073,741,824 turns"),
        ("runaway", "for i in range(9999):\n    for j in range(999):\n        pass", 0, "turns"),
        ("runaway", "while tl.atomic_cas(x_ptr, 0, 1) != 0:\n    pass", 0, "Program 1 waits"),
        ("runaway", "while tl.load(x_ptr) == 0:\n    pass", 0, "waits"),
        ("does-not-compile", "i = tl.arange(0, 4)\nwhile i < n:\n    i += 1", 1, "tl.max"),
        ("does-not-compile", "i = 0\ni = tl.arange(0, n)", 1, "tl.constexpr"),
        ("does-not-compile", "tl.static_assert(False, 'too wide')", 0, "too wide"),
        ("does-not-compile", "x = x_ptr[0]", 0, "tl.load"),
        ("does-not-compile", "h = tl.histogram(tl.arange(0, 4), -4)", 0, "-4 bins"),
        (
            "does-not-compile",
            "tl.inline_asm_elementwise('', '=r', [], tl.int32, 1, 0)",
            0,
            "pack=0",
        ),
        ("does-not-compile", "i = tl.arange(0, 4)\nfor j in i:\n    pass", 1, "range(...)"),
        ("does-not-compile", "tl.store(x_ptr, 1, mask=tl.arange(0, 4) < n)", 0, "Drop the mask"),
        ("does-not-compile", "if n > 3:\n    y = 1\ntl.store(x_ptr, y)", 2, "y is not defined"),
        ("does-not-compile", "if n > 0:\n    kernel(x_ptr, n - 1)", 1, "itself"),
        ("does-not-compile", "for i in tl.static_range(10**9):\n    pass", 0, "static_range"),
        ("unsupported", "y = libdevice.add_rz(n * 1.0, n * 2.0)", 0, "fadd_rz"),
        ("unsupported", "tl.atomic_and(x_ptr.to(tl.pointer_type(tl.float32)), 1)", 0, "atomic"),
        ("unsupported", "y = tl.extra.cuda.globaltimer()", 0, "globaltimer"),
    ],
)
def test_mistake_is_named_at_its_line(kind, body, line, words, capfd):
    trace = trace_body(body)
    (finding,) = trace.findings
    assert (finding.kind, finding.line) == (kind, FIRST_LINE + line)
    assert words in str(finding)
    assert trace.result is None
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("launch", "words"),
    [
        ({"grid": (1, 65_536)}, "65,535"),
        ({"grid": 4}, "comma"),
        ({"grid": (2.5,)}, "whole numbers"),
        ({"num_warps": 3}, "32 warps"),
        ({"num_warps": 64}, "1,024 threads"),
        ({"BLOCK": 4}, "BLOCK"),
        ({"n": [1, 2]}, "Pass torch tensors"),
    ],
)
def test_launch_that_a_gpu_would_refuse(launch, words):
    (finding,) = trace_body("pass", **launch).findings
    assert finding.kind == "does-not-compile"
    assert words in str(finding)


def test_pointer_to_a_pointer_does_not_abort_the_process():
    trace = trace_body("p = x_ptr.to(tl.pointer_type(x_ptr.dtype))")
    expected = [] if triton.__version__.startswith("3.6") else ["does-not-compile"]
    assert [finding.kind for finding in trace.findings] == expected


def test_meta_tensor_is_unsupported():
    (finding,) = trace_body("tl.load(x_ptr)", x=torch.zeros(8, device="meta")).findings
    assert finding.kind == "unsupported"


def test_stray_store_touches_nothing_and_marks_its_cells():
    storage = torch.zeros(4, 6)
    trace = trace_body("tl.store(x_ptr + tl.arange(0, 8), 1.0)", x=storage[:, :4])
    (finding,) = trace.findings
    assert not storage.any()
    assert (finding.program, finding.lane, finding.offsets.tolist()) == (0, 4, [4, 5])
    assert finding.tensor.indices(finding.offsets).tolist() == [-1, -1]
    assert trace.launches[finding.launch].accesses[finding.access].kind == "store"


def test_unsupported_code_that_no_program_reaches_is_no_finding():
    assert trace_body("if n > 99:\n    tl.store(x_ptr, tl.extra.cuda.smid())").findings == ()


@pytest.mark.parametrize("caught", [Exception, BaseException])
def test_finding_survives_the_traced_codes_except(caught):
    kernel = kernel_of("x_ptr", "tl.load(x_ptr + 9)")

    def stubborn():
        for _ in range(2):
            try:
                kernel[(1,)](torch.zeros(1))
            except caught:
                continue
        return "fine"

    trace = lab.trace(stubborn)
    assert (trace.result, [finding.kind for finding in trace.findings]) == (None, ["out-of-bounds"])


def test_errors_of_plain_python_are_raised():
    with pytest.raises(ZeroDivisionError):
        lab.trace(lambda: 1 / 0)
    with pytest.raises(TypeError, match=r"kernel\[grid\]"):
        lab.trace(kernel_of("x_ptr", "pass"), torch.zeros(1))


@pytest.mark.parametrize(
    "launch",
    [
        {"body": "pass", "x": torch.empty(2**26, dtype=torch.int8)},
        {"body": "pass", "grid": (2**30,)},
        {"body": "tl.load(x_ptr + tl.arange(0, 1024) % 8)", "grid": (2**18,)},
        {
            "body": "for i in range(n):\n    tl.load(x_ptr + tl.arange(0, 1024) % 8)",
            "grid": (2**18,),
        },
    ],
)
def test_too_large_is_refused_with_advice(launch):
    with pytest.raises(ValueError, match="Shrink the input"):
        trace_body(**launch)


def test_a_dropped_trace_is_freed_at_once():
    gc.disable()
    try:
        launch = weakref.ref(trace_body("tl.store(x_ptr + tl.program_id(0), 1)").launches[0])
        assert launch() is None
    finally:
        gc.enable()
