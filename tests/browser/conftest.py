import pytest

from tools.jupyterlab import Notebook, chromium, serve, write_notebook


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def open_notebook(folder, browser):
    """Opens a notebook on a projector's screen. Given cells, it writes them first."""

    def opened(name, *cells):
        if cells:
            write_notebook(folder / name, *cells)
        return Notebook(browser, server, name, height=720)

    with serve(folder) as server:
        yield opened
