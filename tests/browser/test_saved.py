"""What is left when the kernel has gone: a reopened notebook."""

import nbformat
import pytest

pytest.importorskip("nbclient")  # a GPU host may have no JupyterLab, which brings it

from tools.refresh_notebooks import fold_answers

pytestmark = pytest.mark.browser

EXPLORER = """
import torch, lab
from tests.lab.views.samples import double
lab.explore(double, torch.ones(100))
"""
SOLVED = """
exercise = lab.EXERCISES["masked_copy"]
exercise.check(exercise.solution)
"""
FAR_BELOW = "\n" * 150 + 'lab.show(lab.trace(double, torch.ones(70)), "masks")'


@pytest.mark.parametrize("trusted", [True, False])
def test_a_reopened_notebook_shows_what_was_last_there(open_notebook, folder, trusted):
    notebook = open_notebook("saved.ipynb", EXPLORER, SOLVED, FAR_BELOW)
    notebook.run_all()
    notebook.scroll_to(".kl-figure")
    notebook.page.get_by_role("slider", name="BLOCK").press("ArrowRight")
    notebook.page.wait_for_selector(".kl-figure:has-text('2 programs')")
    notebook.settle()
    notebook.command("docmanager:save")
    notebook.close()

    copy = nbformat.read(folder / "saved.ipynb", as_version=4)
    assert "vnd.jupyter.widget" not in str(copy)
    copy.cells[0].source += " " * (not trusted)  # which breaks its signature
    nbformat.write(copy, folder / "copy.ipynb")
    notebook = open_notebook("saved.ipynb" if trusted else "copy.ipynb")
    page = notebook.page
    assert page.evaluate("jupyterapp.shell.currentWidget.model.cells.get(0).trusted") == trusted
    picture = notebook.scroll_to("img[alt*='2 programs']")
    assert picture.evaluate("async (image) => (await image.decode(), image.naturalWidth)") > 700
    assert "BLOCK 64" in page.locator(".kl-still").first.inner_text()
    assert "run the cells" in page.locator(".kl-still").first.inner_text()
    verdict = notebook.scroll_to(".kl-good:has-text('masked_copy: passed')")
    assert verdict.evaluate("(note) => getComputedStyle(note).borderLeftWidth") == "4px"
    notebook.scroll_to("img[alt*='26 of 32']")

    notebook.run_cell(0)
    notebook.scroll_to(".kl-figure:has-text('4 programs')")
    notebook.close()


def test_the_answer_to_a_prediction_shows_only_once_its_cell_has_run(open_notebook, folder):
    stored = nbformat.v4.new_output("stream", text="42 programs")
    cells = [
        nbformat.v4.new_markdown_cell("**Predict:** how many?"),
        nbformat.v4.new_code_cell("print(6 * 7, 'programs')", outputs=[stored]),
    ]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    lesson = nbformat.v4.new_notebook(cells=cells, metadata=kernel)
    fold_answers(lesson)
    nbformat.write(lesson, folder / "lesson.ipynb")
    notebook = open_notebook("lesson.ipynb")
    notebook.page.locator(".jp-OutputPlaceholder").wait_for()
    assert not notebook.page.get_by_text("42 programs").is_visible()
    notebook.run_cell(1)
    notebook.page.get_by_text("42 programs").wait_for()
    assert not notebook.page.locator(".jp-OutputPlaceholder").is_visible()
    notebook.close()
