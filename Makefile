PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
READY := .venv/.installed
# Tests run side by side, so each gets one thread.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 .venv/bin/python -m pytest -n auto --dist worksteal

.PHONY: demo lab test test-slow test-site test-latex test-install test-pymc docs serve export lint bench

demo: $(READY)  ## three analyses of real data, and one figure
	.venv/bin/python -m imfuse

lab: $(READY)  ## the notebooks in JupyterLab
	.venv/bin/jupyter lab --allow-root nbs

test: $(READY)  ## every notebook, docstring example and quick test
	$(PYTEST)

test-slow: $(READY)  ## long simulations, and the notebooks against the export
	$(PYTEST) -m slow

test-site: $(READY)  ## the site from `make docs`, and JupyterLab, in Chromium
	$(PYTEST) -m site

test-latex: $(READY)  ## that the tables compile; needs pdflatex and pdftotext
	$(PYTEST) -m latex

test-install: $(READY)  ## a wheel and a git install, each in a clean environment
	$(PYTEST) -m install

# One process: two that import PyMC at once race to write ArviZ's daily stamp, and one fails.
test-pymc: $(READY)  ## PyMC modules, after installing PyMC
	.venv/bin/python -m pip install -q -e ".[pymc]"
	$(PYTEST) -m pymc -n 0

docs: $(READY)  ## the site, in _docs/; needs Quarto
	quarto render

serve:  ## that site, at localhost:8000
	$(PYTHON) -m http.server --bind 127.0.0.1 -d _docs

export: $(READY)  ## format the notebooks, clean those that git tracks, and write imfuse/ from them
	.venv/bin/ruff format -q && python tools/clean_notebooks.py && nbdev-export

lint: $(READY)  ## ruff, mypy, the layers, and that imfuse/ matches the notebooks
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache
	sh tools/check_export.sh

bench: $(READY)  ## time everything beside its peer, and rewrite the performance page; needs JAGS and R
	.venv/bin/python -m pip install -q -e ".[bench]"
	.venv/bin/python -m benchmarks

$(READY): pyproject.toml settings.ini
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install -q -e ".[dev]"
	touch $@
