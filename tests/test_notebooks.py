"""The notebooks as files. `pytest --nbval notebooks/` is what runs them."""

import json
import re
from pathlib import Path

import pytest

import kernels
import lab
from benchmarks.forecasts.torch_calls.__main__ import TIMES
from lab.cli.init import course_in

FOLDER = Path(__file__).parent.parent / "notebooks"
PATHS = course_in(FOLDER)
each_notebook = pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)


def cells(path, kind):
    return [cell for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == kind]


def text(path, kind):
    return "\n".join("".join(cell["source"]) for cell in cells(path, kind))


@pytest.mark.parametrize("op", kernels.VARIANTS)
def test_each_op_has_a_notebook_that_shows_every_variant(op):
    (path,) = FOLDER.glob(f"*_{op}.ipynb")
    assert all(f'"{each}"' in text(path, "code") for each in kernels.VARIANTS[op])


@pytest.mark.parametrize(
    ("op", "broken"), [(op, each) for op, variants in kernels.VARIANTS.items() for each in variants]
)
def test_one_wrong_element_from_any_variant_fails_its_notebook(op, broken, monkeypatch):
    right = getattr(kernels, op)

    def wrong(*args, variant=None, **kwargs):
        result = right(*args, variant=variant, **kwargs)
        result.view(-1)[-1] += variant == broken
        return result

    monkeypatch.setattr(kernels, op, wrong)
    (path,) = FOLDER.glob(f"*_{op}.ipynb")
    code = ["".join(cell["source"]) for cell in cells(path, "code")]
    opening = [
        code[0],
        *(cell for cell in code if re.search("^variants = |in variants:", cell, re.M)),
    ]
    namespace = {}
    with lab.virtual_gpu(), pytest.raises(AssertionError):
        exec("\n".join(opening).removeprefix("%load_ext lab"), namespace)
    assert namespace["variant"] == broken


@each_notebook
def test_it_states_its_goals_its_length_and_how_to_install_and_links_to_the_next(path):
    opening = "".join(cells(path, "markdown")[0]["source"])
    assert "**Goals:**" in opening
    assert "**Length:**" in opening
    assert "%pip install triton_kernel_lab-*.whl" in opening and "%pip install git+URL" in opening
    links = re.findall(r"\]\((\S+\.ipynb)\)", text(path, "markdown"))
    assert all((FOLDER / link).exists() for link in links)
    assert path == PATHS[-1] or PATHS[PATHS.index(path) + 1].name in links


@each_notebook
def test_it_can_be_read_without_running_it(path):
    outputs = [output for cell in cells(path, "code") for output in cell["outputs"]]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 3
    assert not any(output["output_type"] == "error" for output in outputs)
    assert "application/vnd.jupyter.widget" not in path.read_text()
    assert path.stat().st_size < 1_000_000


@pytest.mark.parametrize("exercise", lab.EXERCISES.values(), ids=lab.EXERCISES)
def test_each_exercise_is_set_once_with_its_task_budgets_and_starter(exercise):
    (path,) = [path for path in PATHS if f'["{exercise.name}"].check' in text(path, "code")]
    prose = text(path, "markdown").replace("**", "").replace("\\", "")
    assert all(str(wording) in prose for wording in (exercise.task, *exercise.budgets))
    assert exercise.starter.removeprefix(exercise.imports).strip() in text(path, "code")


def test_the_last_notebook_quotes_the_benchmarks_recording():
    quoted = re.search("RECORDED_MS = (.*)", text(PATHS[-1], "code"))[1]
    times = json.loads(TIMES.read_text())["times"]
    recorded = [us for name, (us, _) in times.items() if "the course's step" in name]
    assert list(json.loads(quoted).values()) == [round(us / 1000, 1) for us in recorded]
