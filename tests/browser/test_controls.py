"""The picture is of the setting that the controls show, whatever was done to them."""

import random
from contextlib import contextmanager

import pytest

pytestmark = pytest.mark.browser

OPENING = """
import time, torch, lab
from tests.lab.views.samples import double

def slow_once(x, BLOCK=32, naps=[60]):
    time.sleep(naps.pop() if BLOCK == 64 and naps else 0)
    return double(x, BLOCK=BLOCK)

def opened_at(shown):
    fresh = lab.explore("histc", variant=shown.pop("variant"), view=shown.pop("view"))
    for label, text in shown.items():
        (control,) = [
            each for each in fresh.controls.values() if getattr(each, "description", "") == label
        ]
        setattr(control, *("label", text) if hasattr(control, "label") else ("value", int(text)))
    return fresh
"""
CONTROLS = """(panel) => Object.fromEntries([
    ...[...panel.querySelectorAll(".widget-slider, .widget-dropdown")].map((control) => [
        control.querySelector(".widget-label").textContent,
        control.querySelector(".widget-readout, option:checked").textContent.replace(/\\s/g, " "),
    ]),
    ["view", [...panel.querySelectorAll(".kl-tabs .mod-active")].map((tab) => tab.innerText) + ""],
])"""
PICTURE = """(panel) => [...panel.querySelectorAll(".kl-row .kl-html, .kl-pair .kl-parts > *")].map(
    (part) => part.data ? [part.ariaLabel, part.data.map(({x, y, z}) => [x, y, z])] : part.innerText
)"""
TITLE = "(panel) => panel.querySelector('.kl-pair .kl-figure').ariaLabel"
# Keeps back what the page sends to the kernel, until `release()`.
HOLD = """() => {
    const [{ send }, held] = [WebSocket.prototype, []];
    WebSocket.prototype.send = function (data) { held.push([this, data]); };
    window.release = () => {
        WebSocket.prototype.send = send;
        for (const [socket, data] of held) socket.send(data);
    };
}"""


@pytest.fixture(scope="module")
def notebook(open_notebook):
    notebook = open_notebook("controls.ipynb", OPENING, "", "")
    notebook.run_cell(0)
    yield notebook
    notebook.close()


def shown(notebook, code, cell=1):
    notebook.run_cell(cell, code)
    output = notebook.page.locator(f".jp-Cell[data-windowed-list-index='{cell}'] .jp-OutputArea")
    assert "Traceback" not in output.text_content(), output.text_content()
    panel = output.locator(".kl-panel")
    panel.scroll_into_view_if_needed()
    panel.locator(".kl-pair .kl-parts > *").first.wait_for()
    notebook.settle()
    return panel


def drag(page, handle, *distances):
    handle.hover()
    box = handle.bounding_box()
    page.mouse.down()
    for distance in distances:
        page.mouse.move(box["x"] + distance, box["y"], steps=4)
    page.mouse.up()


@contextmanager
def unanswered(notebook):
    notebook.page.evaluate(HOLD)
    try:
        yield
    finally:
        notebook.page.evaluate("release()")


def title_after(notebook, panel, key):
    panel.get_by_role("slider", name="BLOCK").press(key)
    notebook.settle()
    return panel.evaluate(TITLE)


def test_a_slider_whose_range_changes_keeps_to_the_picture(notebook):
    panel = shown(notebook, 'lab.explore("histc", config={"BLOCK": 1024}, view="masks")')
    for key, last in [("ArrowLeft", 9), ("ArrowRight", 4), ("ArrowLeft", 9)]:
        panel.get_by_role("slider", name="BLOCK").press(key)
        notebook.settle()
        assert panel.evaluate(CONTROLS)["program"] == str(last)
        assert f"program {last}" in str(panel.evaluate(PICTURE)).lower()


def test_a_setting_seen_before_gets_its_figure_back_which_still_takes_a_click(notebook):
    panel = shown(notebook, 'lab.explore("histc")')
    figure = panel.locator(".kl-pair .kl-figure")
    first = figure.element_handle()
    for key, is_shown in [("ArrowLeft", False), ("ArrowRight", True)]:
        panel.get_by_role("slider", name="BLOCK").press(key)
        notebook.page.wait_for_function(f"(el) => el.isConnected == {is_shown:d}", arg=first)
    notebook.settle()
    figure.locator(".nsewdrag").first.click(position={"x": 100, "y": 5}, force=True)
    figure.get_by_text("what program 0 reads").wait_for()


def test_a_setting_seen_before_needs_no_answer_from_the_kernel(notebook):
    panel = shown(notebook, 'lab.explore("histc", config={"BLOCK": 1024})')
    first, second = panel.evaluate(TITLE), title_after(notebook, panel, "ArrowLeft")
    assert first != second
    with unanswered(notebook):
        for key, title in [("ArrowRight", first), ("ArrowLeft", second), ("ArrowRight", first)]:
            panel.get_by_role("slider", name="BLOCK").press(key)
            panel.get_by_role("figure", name=title, exact=True).wait_for()
    notebook.settle()
    panel.get_by_role("slider", name="BLOCK").press("ArrowRight")
    panel.locator(".kl-pair").get_by_text("blocks of 2048").wait_for()


def test_an_earlier_picture_is_not_shown_once_its_code_has_changed(notebook):
    launcher = "def part(x, BLOCK=32): return double(x[:{}], BLOCK=BLOCK)\n"
    panel = shown(notebook, launcher.format(128) + "lab.explore(part, torch.ones(256))")
    assert "4 programs" in panel.evaluate(TITLE)
    panel.get_by_role("slider", name="BLOCK").press("ArrowRight")
    panel.locator(".kl-pair").get_by_text("2 programs").wait_for()
    notebook.run_cell(2, launcher.format(256))
    panel.get_by_text("This is old").wait_for()
    notebook.settle()
    with unanswered(notebook):
        assert "2 programs" in title_after(notebook, panel, "ArrowLeft")
    panel.locator(".kl-pair").get_by_text("8 programs").wait_for()


def test_an_earlier_picture_is_not_shown_once_another_control_has_moved(notebook):
    panel = shown(notebook, 'lab.explore("histc", config={"BLOCK": 1024})')
    title_after(notebook, panel, "ArrowLeft")
    panel.get_by_role("slider", name="program").press("Home")
    panel.locator(".kl-pair").get_by_text("what program 0 reads").wait_for()
    notebook.settle()
    standing = panel.evaluate(TITLE)
    with unanswered(notebook):
        assert title_after(notebook, panel, "ArrowRight") == standing
    panel.locator(".kl-pair").get_by_text("blocks of 1024").wait_for()
    assert "what program 0 reads" in panel.evaluate(TITLE)


def test_a_move_while_a_cell_runs_says_that_it_waits(notebook, tmp_path):
    panel = shown(notebook, 'lab.explore("histc", config={"BLOCK": 1024})')
    gate = f"import os, time\nprint('held')\nwhile not os.path.exists({str(tmp_path / 'go')!r}):"
    notebook.run_cell(2, f"{gate} time.sleep(0.05)", wait=False)
    notebook.page.locator(".jp-OutputArea-output").get_by_text("held", exact=True).wait_for()
    try:
        panel.get_by_role("slider", name="BLOCK").press("ArrowLeft")
        panel.get_by_text("Waiting for the kernel").wait_for()
        for name in ".kl-time", ".kl-chart":  # they are of the old setting too
            assert panel.locator(name).evaluate("(x) => getComputedStyle(x).opacity") == "0.35"
    finally:
        (tmp_path / "go").touch()
    panel.locator(".kl-pair").get_by_text("blocks of 512").wait_for()
    panel.get_by_text("Waiting for the kernel").wait_for(state="hidden")


def test_after_a_random_walk_it_is_as_a_fresh_explorer_would_be(notebook):
    page, chance = notebook.page, random.Random(1)
    panel = shown(notebook, 'lab.explore("histc", view="masks")')

    def move():
        kind = chance.choice(["key", "drag", "drag", "list", "tab"])
        if kind == "tab":
            name = chance.choice(["tiling", "masks", "steps", "contention", "histogram"])
            panel.get_by_role("button", name=name).click()
        elif kind == "list":
            label = chance.choice(["variant", "dtype", "kind of data", "timed on"])
            panel.get_by_label(label, exact=True).press(chance.choice(["ArrowUp", "ArrowDown"]))
        else:
            # The view's own sliders come and go, so the hand waits for them.
            name = chance.choice(["BLOCK", "BLOCK", "length", "bins", "program", "step"])
            if name in ("program", "step"):
                notebook.settle()
            if not (handle := panel.get_by_role("slider", name=name)).count():
                return
            if kind == "key":
                handle.press(chance.choice(["ArrowLeft", "ArrowRight", "Home", "End"]))
            else:
                drag(page, handle, chance.randint(-90, 90), chance.randint(-60, 60))

    settings = set()
    for _ in range(4):
        for _ in range(8):
            move()
        notebook.settle()
        setting, picture = panel.evaluate(CONTROLS), panel.evaluate(PICTURE)
        fresh = shown(notebook, f"opened_at({setting!r})", cell=2)
        assert fresh.evaluate(CONTROLS) == setting
        assert fresh.evaluate(PICTURE) == picture, setting
        settings.add(str(setting))
    assert len(settings) == 4
    notebook.run_cell(2, "pass")


def test_stop_takes_the_old_picture_away_and_offers_to_try_again(notebook):
    panel = shown(notebook, "lab.explore(slow_once, torch.ones(100))")
    panel.get_by_role("slider", name="BLOCK").press("ArrowRight")
    panel.locator(".kl-pair [aria-busy=true]").wait_for()
    notebook.page.wait_for_timeout(500)
    notebook.command("notebook:interrupt-kernel")
    panel.get_by_text("Stopped before").wait_for()
    assert not panel.locator(".kl-pair .kl-figure").count()
    panel.get_by_role("button", name="Try again").click()
    panel.locator(".kl-figure:has-text('2 programs')").wait_for()


def test_keys_work_the_controls_and_not_the_notebook(notebook):
    panel = shown(notebook, 'lab.explore("histc")')
    panel.get_by_label("dtype").focus()
    for key in ("ArrowDown", "ArrowDown", "ArrowUp", "a"):  # to JupyterLab, "a" adds a cell
        notebook.page.keyboard.press(key)
    panel.get_by_role("button", name="source").focus()
    for key in ("ArrowRight", "ArrowLeft", "ArrowLeft", "ArrowLeft"):
        notebook.page.keyboard.press(key)
        notebook.settle()
    setting = panel.evaluate(CONTROLS)
    assert setting["dtype"] == panel.get_by_label("dtype").locator("option").nth(1).inner_text()
    assert setting["view"] == "masks"
    assert notebook.page.locator(".jp-Cell").count() == 3


# How far the main picture hangs below the screen, and the labels that are cut off or collide.
FAULTS = """(panel) => {
    const box = (node) => node.getBoundingClientRect();
    const figures = [...panel.querySelectorAll(".kl-figure")];
    const screen = panel.closest(".jp-WindowedPanel-outer").clientHeight;
    const over = box(panel.querySelector(".kl-pair .kl-figure")).bottom - box(panel).top - screen;
    const faults = over > 0 ? [`${over} pixels too tall`] : [];
    for (const figure of figures) {
        const labels = [...figure.querySelectorAll("svg text")].filter((label) => box(label).width);
        labels.forEach((label, index) => {
            const a = box(label);
            if (a.left < box(figure).left - 1 || a.right > box(figure).right + 1)
                faults.push(`cut off: ${label.textContent}`);
            for (const other of labels.slice(0, index)) {
                const b = box(other);
                const across = Math.min(a.right, b.right) - Math.max(a.left, b.left);
                const down = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
                if (across > 1 && down > 3)
                    faults.push(`${label.textContent} | ${other.textContent}`);
            }
        });
    }
    return faults;
}"""


@pytest.mark.parametrize(
    ("op", "variant", "views"),
    [
        ("histc", "shared_counters", ["tiling", "steps", "histogram", "coalescing", "compiler"]),
        ("euclidean_dist", "tensor_cores", ["tiling", "masks", "reuse"]),
    ],
)
def test_it_fits_a_projector_pinned_or_not(notebook, op, variant, views):
    panel = shown(notebook, f"lab.explore({op!r}, variant={variant!r})")
    faults = {}
    for pinned in (False, True):
        for view in views:
            panel.get_by_role("button", name=view).click()
            notebook.settle()
            faults[view, pinned] = panel.evaluate(FAULTS)
        panel.get_by_role("button", name="pin").click()
    assert {where: found for where, found in faults.items() if found} == {}
