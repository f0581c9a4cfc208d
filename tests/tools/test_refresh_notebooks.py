"""`make notebooks` stores images, and leaves alone a notebook that is not fit to publish."""

import base64

import nbformat
import pytest

pytest.importorskip("nbclient")
pytest.importorskip("playwright")

from tools.refresh_notebooks import fold_answers, refresh


def written(folder, code):
    path = folder / "lesson.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)]), path)
    return path


@pytest.mark.parametrize(
    ("code", "said"),
    [("assert 1 == 2", "AssertionError"), ("import sys; sys.executable", "of this machine")],
)
def test_a_notebook_that_fails_or_names_a_local_path_is_left_as_it_was(tmp_path, code, said):
    path = written(tmp_path, code)
    before = path.read_bytes()
    assert said in refresh(path)
    assert path.read_bytes() == before


def test_only_the_outputs_that_answer_a_prediction_are_folded():
    def answer():
        return nbformat.v4.new_code_cell(outputs=[nbformat.v4.new_output("stream", text="3")])

    predict, prose = map(nbformat.v4.new_markdown_cell, ["**Predict:** how many?", "Three."])
    cells = [answer(), predict, answer(), answer(), prose, answer()]
    fold_answers(nbformat.v4.new_notebook(cells=cells))
    folded = [index for index, cell in enumerate(cells) if cell.metadata.get("jupyter")]
    assert folded == [2, 3]
    assert cells[2].outputs[0].data == {}
    assert cells[2].outputs[1].text == "3"


@pytest.mark.browser
def test_a_widget_is_stored_as_its_text_and_an_image(tmp_path):
    path = written(
        tmp_path,
        "from lab.views import theme\n"
        "from lab.widgets.figure import FigureView\n"
        "FigureView(theme.figure([{'type': 'bar', 'y': [1, 2]}], 'Two bars'))",
    )
    assert refresh(path) is None
    notebook = nbformat.read(path, as_version=4)
    (output,) = notebook.cells[0].outputs
    assert set(output.data) == {"text/plain", "image/png"}
    assert base64.b64decode(output.data["image/png"]).startswith(b"\x89PNG")
    assert "widgets" not in notebook.metadata
