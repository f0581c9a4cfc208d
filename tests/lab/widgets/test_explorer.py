import sys
from types import SimpleNamespace

import pytest
import torch
import triton
import triton.language as tl

import kernels
import lab
from lab.tuning import times
from lab.tuning.subjects.ops import OPS
from lab.tuning.times import Times
from lab.widgets.figure import WIDGET_TYPE
from lab.widgets.timing_panel import TimingPanel
from tests.lab.views import samples
from tests.lab.views.samples import double, figures, parts_of, rasters, seen


@pytest.fixture(autouse=True)
def no_workers(monkeypatch):
    """test_times.py is about the time, and the views of full size."""
    monkeypatch.setattr(times, "has_gpu", lambda: False)
    monkeypatch.setattr(
        Times,
        "estimate",
        lambda _, workload, trial, card=None: trial.untimed("failed", "no worker"),
    )
    monkeypatch.setattr(TimingPanel, "_work", lambda self: None)


def lit_cells(explorer, figure=0):
    return (rasters(figures(parts_of(explorer))[figure])["x_ptr"] == 1).sum()


@pytest.mark.parametrize(
    ("op", "variant"), [(op, variant) for op in OPS for variant in OPS[op].variants]
)
def test_every_view_of_every_variant_draws(op, variant):
    explorer = lab.explore(op, variant=variant)
    for view in explorer.controls["view"].options:
        explorer.controls["view"].value = view
        assert explorer._viewer.picture.parts, view
        assert "kl-error" not in explorer._viewer.picture.content, seen(explorer)


def test_every_view_is_valid_plotly():
    for op, views in (("histc", ["histogram", "contention"]), ("gcd", ["divergence"])):
        for view in views:
            assert figures(parts_of(lab.explore(op, view=view)))


def test_sliders_change_the_picture_and_a_pin_keeps_the_old_one():
    explorer = lab.explore(double, torch.ones(150))
    assert lit_cells(explorer) == 32
    explorer.controls["pin"].value = True
    explorer.controls["BLOCK"].value = 64
    assert (lit_cells(explorer, 0), lit_cells(explorer, 1)) == (64, 32)
    assert "Pinned: BLOCK=32" in seen(explorer)
    explorer.controls["program"].value = 2
    assert lit_cells(explorer) == 150 - 128
    explorer.controls["pin"].value = False
    assert len(figures(parts_of(explorer))) == 1


def test_an_ops_inputs_change_the_picture():
    explorer = lab.explore(kernels.histc, view="contention", length=1000, bins=10)
    explorer.controls["data"].value = "constant"
    assert "1,000 atomics on 1 address;" in seen(explorer)


def test_the_chart_of_variants_says_why_a_variant_is_absent():
    assert "(refused): program_histogram holds" in seen(lab.show("histc", workload="4000 bins"))


def test_a_parameter_keeps_the_access_that_is_being_looked_at():
    def launch(x, BLOCK=32):
        # At 64 the load masks fewer lanes than the store, which a new view would open on.
        out = torch.empty(70)
        samples.double_kernel[(triton.cdiv(70, BLOCK),)](x, out, 70, BLOCK - 32, BLOCK)
        return out

    explorer = lab.explore(launch, torch.ones(200), view="masks")
    explorer.controls["BLOCK"].value = 64
    assert "load" in explorer.controls["access"].value
    fresh = lab.explore(launch, torch.ones(200), view="masks", BLOCK=64)
    assert "store" in fresh.controls["access"].value


def test_load_moves_the_variant_and_its_parameters():
    explorer = lab.explore("histc")
    explorer.load("shared_counters", {"BLOCK": 512, "num_warps": 4})
    assert [explorer.controls[name].value for name in ("BLOCK", "num_warps")] == [512, 4]
    assert "shared table" in rasters(figures(parts_of(explorer))[0])


def test_an_error_shows_and_the_next_move_recovers():
    def fussy(x, BLOCK):
        if BLOCK == 16:
            raise RuntimeError("<b>not 16</b>")
        return double(x, BLOCK=BLOCK)

    explorer = lab.explore(fussy, torch.ones(150), space={"BLOCK": [16, 24, 32]})
    assert "RuntimeError: <b>not 16</b>" in seen(explorer)
    explorer.controls["BLOCK"].value = 24
    assert "does-not-compile" in seen(explorer)
    explorer.controls["BLOCK"].value = 32
    assert lit_cells(explorer) == 32
    assert "kl-error" not in str(parts_of(explorer))


def test_findings_open_first_and_a_wrong_result_is_named():
    assert lab.explore(double, torch.ones(70), slack=2).controls["view"].value == "findings"
    assert "The result is wrong" in seen(lab.explore(double, torch.ones(70), reference=torch.neg))
    nearly = lab.explore(double, torch.ones(70), reference=lambda x: 2.01 * x, rtol=0.01, atol=0)
    assert "wrong" not in seen(nearly)


@triton.jit
def matmul_kernel(a_ptr, b_ptr, out_ptr, SIDE: tl.constexpr):
    at = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)
    tl.store(out_ptr + at, tl.dot(tl.load(a_ptr + at), tl.load(b_ptr + at)))


def matmul(a, b):
    out = torch.empty_like(a)
    matmul_kernel[(1,)](a, b, out, len(a))
    return out


def test_a_wrong_result_opens_on_its_cells_and_every_view_gives_the_cause():
    a, b = torch.randn(2, 16, 16, generator=torch.Generator().manual_seed(0))
    explorer = lab.explore(matmul, a, b, reference=torch.matmul)
    assert explorer.controls["view"].value == "result"
    assert "result: wrong in" in seen(explorer)
    assert "a wrong result is not timed" in seen(explorer)
    explorer.controls["view"].value = "masks"
    assert "TF32" in seen(explorer)
    assert "result: wrong in" in seen(lab.show(lab.compare(matmul, torch.matmul, a, b)))


def test_the_users_inputs_are_never_changed():
    x = torch.ones(70)
    explorer = lab.explore(lambda x, BLOCK=32: double(x.add_(1), BLOCK=BLOCK), x)
    explorer.controls["BLOCK"].value = 64
    assert x.tolist() == [1] * 70


@triton.jit
def edited_kernel(x_ptr, out_ptr, n, slack, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + index, 0.0, mask=index < n)


def test_an_edited_kernel_is_traced_again_even_for_a_setting_already_seen(monkeypatch):
    explorer = lab.explore(double, torch.ones(150))
    explorer.controls["BLOCK"].value = 64
    monkeypatch.setattr(samples, "double_kernel", edited_kernel)
    explorer.controls["BLOCK"].value = 32
    assert "edited_kernel" in seen(explorer)


def test_a_tab_is_drawn_from_the_new_code_and_a_pin_says_that_its_own_is_older(monkeypatch):
    explorer = lab.explore(double, torch.ones(150))
    explorer.controls["pin"].value = True
    monkeypatch.setattr(samples, "double_kernel", edited_kernel)
    explorer.controls["view"].value = "source"
    assert "edited_kernel" in seen(explorer._viewer.picture)
    assert "Pinned: version 1 of the code" in seen(explorer)


@pytest.mark.parametrize(
    ("view", "figure", "axis"), [("contention", 0, "yaxis"), ("reuse", 1, "xaxis")]
)
def test_a_pinned_picture_is_to_the_same_scale_and_names_its_workload(view, figure, axis):
    def ends():
        sides = explorer._viewer.picture, explorer._viewer.pinned_picture
        return [figures(x.parts)[figure]["layout"][axis]["range"] for x in sides if x.parts]

    explorer = lab.explore("histc", view=view, data="constant")
    (pinned,) = ends()
    explorer.controls["pin"].value = True
    explorer.load("program_histogram")
    assert ends() == [pinned, pinned] and "workloads differ" not in seen(explorer)
    explorer.controls["data"].value = "normal"
    assert "The workloads differ: the pinned time is for 2^26 constant" in seen(explorer)
    explorer.controls["length"].value = 1000
    assert ends() == [pinned, pinned]
    explorer.controls["pin"].value = False
    assert ends()[0][1] < pinned[1]


def test_coalescing_opens_on_a_program_that_makes_the_access():
    explorer = lab.explore("histc", variant="shared_counters", view="coalescing")
    for access in explorer.controls["access"].options:
        explorer.controls["access"].value = access
        assert "One request touches" in seen(explorer), access


def test_a_slider_takes_colabs_inexact_numbers_for_the_nearest_stop():
    explorer = lab.explore(double, torch.ones(150), space={"BLOCK": [16, 32, 64]})
    explorer.controls["BLOCK"].set_state({"index": 1e-15})
    explorer.controls["program"].set_state({"value": 4.999999999999999})
    assert "what program 5 reads" in seen(explorer) and "blocks of 16" in seen(explorer)


def test_on_colab_a_widget_asks_for_the_custom_manager(monkeypatch):
    manager = SimpleNamespace(_installed_url="manager.js")
    output = SimpleNamespace(enable_custom_widget_manager=lambda: None, _widgets=manager)
    monkeypatch.setitem(sys.modules, "google.colab.output", output)
    widget = lab.show(lab.trace(double, torch.ones(150)))
    bundle, metadata = widget._repr_mimebundle_()
    assert bundle[WIDGET_TYPE]["model_id"] == widget.model_id
    assert metadata[WIDGET_TYPE] == {"colab": {"custom_widget_manager": {"url": "manager.js"}}}


def test_a_slider_is_never_sent_a_value_and_a_range_together(monkeypatch):
    explorer = lab.explore(double, torch.ones(150), view="masks")
    sent = []
    monkeypatch.setattr(explorer.controls["program"], "_send", lambda msg, **_: sent.append(msg))
    for block in (16, 64):
        explorer.controls["BLOCK"].value = block
    assert [each["state"] for each in sent] == [{"max": 9}, {"value": 9}, {"value": 2}, {"max": 2}]


@pytest.mark.parametrize("stopped", ["lab.widgets.explorer.trace", "lab.widgets.pages.draw"])
def test_a_stopped_move_leaves_no_old_picture_and_is_tried_again(monkeypatch, stopped):
    def stop(*args):
        raise KeyboardInterrupt

    explorer = lab.explore(double, torch.ones(150))
    with monkeypatch.context() as patch:
        patch.setattr(stopped, stop)
        with pytest.raises(KeyboardInterrupt):
            explorer.controls["BLOCK"].value = 64
    assert "Stopped" in seen(explorer)
    assert not figures(explorer._viewer.picture.parts)
    explorer.controls["view"].value = "masks"
    assert "of 64" in seen(explorer)


def test_a_move_sends_its_picture_ahead_of_the_time_and_the_pickers(monkeypatch):
    explorer, sent = lab.explore("histc", config={"BLOCK": 1024}), []
    picture, timing = explorer._viewer.picture, explorer._timing
    for widget in (picture, timing.line, timing.chart, explorer.controls["program"]):
        monkeypatch.setattr(widget, "_send", lambda *_, own=widget, **__: sent.append(own))
    explorer.controls["BLOCK"].value = 512
    assert sent[:2] == [picture, picture] and picture not in sent[2:] and len(set(sent)) == 4


def test_a_pictures_stops_differ_in_their_rest_unless_only_a_parameter_has_moved():
    explorer = lab.explore("histc", variant="global_atomics")
    picture, block = explorer._viewer.picture, explorer.controls["BLOCK"]
    rests = [picture.stops["rest"]]
    block.value = 512
    assert picture.stops["rest"] == rests[0]
    assert picture.stops["sliders"][block.model_id] == block.index
    moves = {"program": 0, "bins": 16, "workload": "constant", "view": "reuse"}
    for name, value in (moves | {"variant": "shared_counters"}).items():
        explorer.controls[name].value = value
        rests.append(picture.stops["rest"])
    assert len(set(rests)) == len(rests)


def test_a_picture_that_might_not_come_again_has_no_stops(monkeypatch):
    explorer = lab.explore(double, torch.ones(150))
    picture = explorer._viewer.picture
    for name, value, usual in [("pin", True, False), ("view", "masks", "tiling")]:
        explorer.controls[name].value = value
        assert not picture.stops
        explorer.controls[name].value = usual
        assert picture.stops
    for block, broken in [(64, "lab.widgets.explorer.trace"), (128, "lab.widgets.pages.draw")]:
        with monkeypatch.context() as patch:
            patch.setattr(broken, lambda *args: 1 / 0)
            explorer.controls["BLOCK"].value = block
        assert "ZeroDivisionError" in seen(explorer) and not picture.stops


def test_tabs_with_nothing_to_show_are_dimmed():
    def dimmed(explorer):
        groups = explorer.controls["view"].children
        tabs = [tab for group in groups for tab in zip(group.options, group.tooltips, strict=True)]
        return {name for name, tooltip in tabs if "Nothing to show" in tooltip}

    assert dimmed(lab.explore(double, torch.ones(70))) >= {"findings", "divergence", "contention"}
    assert not dimmed(lab.explore("gcd")) & {"divergence", "tiling"}
    assert "findings" not in dimmed(lab.explore(double, torch.ones(70), slack=2))


def test_parameters_that_get_no_slider_by_their_names_are_told_of_space():
    def launch(x, BM=32, num_warps=4):
        return double(x, BLOCK=BM, num_warps=num_warps)

    x = torch.ones(70)
    assert "space={'BM': [32, 64]}" in seen(lab.explore(launch, x))
    assert "space=" in seen(lab.explore(lambda x: double(x), x))
    assert "space=" not in seen(lab.explore(launch, x, space={"BM": [32, 64]}))
    assert "space=" not in seen(lab.explore(double, x))


def test_a_view_of_a_spot_check_says_that_few_programs_ran():
    checked = lab.spot_check(double, torch.empty(2**20, device="meta"))
    assert "No findings: what was checked" in seen(lab.show(checked))
    assert "This view needs them all" in seen(lab.show(checked, "reuse"))


CELL = """
def launch(x, BLOCK=32):
    return double(x[:{length}], BLOCK=BLOCK)
"""


def test_a_launcher_whose_cell_is_run_again_is_used_at_the_next_move():
    notebook = {"double": double, "__name__": "__main__"}
    exec(CELL.format(length=64), notebook)
    explorer = lab.explore(notebook["launch"], torch.ones(150))
    explorer.controls["BLOCK"].value = 64
    exec(CELL.format(length=128), notebook)
    explorer.controls["BLOCK"].value = 32
    assert "4 programs" in seen(explorer)


def test_stepping_goes_forwards_and_back():
    explorer = lab.explore(double, torch.ones(70), view="steps")
    explorer._viewer.pickers.forward.click()
    assert "step 1:" in seen(explorer)
    explorer._viewer.pickers.back.click()
    explorer._viewer.pickers.back.click()
    assert "step 0:" in seen(explorer)


@pytest.mark.parametrize(
    ("call", "error", "remedy"),
    [
        (lambda: lab.explore("histogram"), ValueError, "histc"),
        (lambda: lab.explore("histc", variant="fast"), ValueError, "global_atomics"),
        (lambda: lab.explore("histc", config={"BLOCK": 100}), ValueError, "1024"),
        (lambda: lab.explore("histc", view="tiles"), ValueError, "tiling"),
        (lambda: lab.explore("histc", data="skewed"), ValueError, "clustered"),
        (lambda: lab.explore("histc", bin=3), TypeError, "bins"),
        (lambda: lab.explore("histc", workload="huge"), ValueError, "normal"),
        (lambda: lab.explore(samples.double_kernel), TypeError, "launches a kernel"),
        (lambda: lab.explore(double), TypeError, "missing a required argument"),
        (lambda: lab.explore(double, torch.ones(9), space={"TILE": [8]}), TypeError, "TILE"),
        (lambda: lab.explore(double, torch.ones(9), space={"BLOCK": 8}), ValueError, "a list"),
        (lambda: lab.show(torch.ones(9)), TypeError, "a trace"),
        (lambda: lab.show(lab.trace(double, torch.ones(9)), "tiles"), ValueError, "tiling"),
        (lambda: lab.show(lab.trace(double, torch.ones(9)), pid=1), TypeError, "program"),
    ],
)
def test_bad_arguments_name_the_remedy(call, error, remedy):
    with pytest.raises(error, match=remedy):
        call()


def test_show_draws_each_kind_of_thing_with_a_fixed_text_form():
    x = torch.ones(70)
    for widget, text, shown in [
        (
            lab.show(lab.trace(double, x), "masks"),
            "<masks of double_kernel: no findings>",
            "26 of 32",
        ),
        (lab.show(samples.double_kernel), "<source of double_kernel>", "index < n + slack"),
        (lab.show(lab.compile_report(double, x)), "<compile report of double_kernel>", "occupancy"),
        (lab.show(kernels.VARIANTS["gcd"]), "<variants of gcd>", "gcd"),
    ]:
        assert widget._repr_mimebundle_()[0]["text/plain"] == text
        assert shown in seen(widget)


@pytest.mark.parametrize(("factor", "is_right"), [(2, True), (7, False)])
def test_small_values_in_an_output_that_the_reference_writes_too_are_compared(factor, is_right):
    out = torch.zeros(150)
    explorer = lab.explore(
        lambda x: out.copy_(double(x)),
        torch.full((150,), 1e-8),
        reference=lambda x: torch.mul(x, factor, out=out),
        view="result",
    )
    assert ("The result is right" in seen(explorer)) == is_right
    assert ("The result is wrong" in seen(explorer)) != is_right


def test_all_views_share_one_anywidget_which_alone_must_start_in_time():
    explorer = lab.explore(double, torch.ones(70))
    views = explorer._viewer.picture, explorer._timing.chart, lab.show(samples.double_kernel)
    assert len({view.children[0].model_id for view in views}) == 1
