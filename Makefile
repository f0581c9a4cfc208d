# The Python that creates the environment. `make test VENV=` runs in that Python itself and
# installs nothing: for a conda environment, or a GPU host that has its own torch.
PYTHON ?= python3
VENV ?= .venv

RUN = $(if $(VENV),$(VENV)/bin/python,$(PYTHON))
installed = $(if $(VENV),$(VENV)/.installed-$(1))

.PHONY: lab test lint notebooks install install-dev

lab: install  ## Open the course in JupyterLab
	$(RUN) -m lab start notebooks

test: install  ## Run the tests, then the notebooks
	$(RUN) -m pytest --numprocesses=logical --maxprocesses=4 --dist=worksteal
	$(RUN) -m pytest --nbval --nbval-current-env notebooks/

lint: install-dev  ## Check style, types and the floors
	$(RUN) -m ruff check
	$(RUN) -m ruff format --check
	$(RUN) -m mypy
	$(if $(VENV),$(VENV)/bin/)lint-imports --no-cache

notebooks: install-dev  ## Run the notebooks and store their pictures; needs Chromium
	$(RUN) -m tools.refresh_notebooks

install: $(call installed,test)
install-dev: $(call installed,dev)

# The stamp comes last, so an install that was cut short is never taken for a finished one.
$(VENV)/.installed-%: pyproject.toml
	$(PYTHON) tools/install.py $(VENV) $*
	@touch $@
