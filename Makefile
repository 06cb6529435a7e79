PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: run test test-slow

run: .venv/installed
	.venv/bin/dvc repro
	@echo "Results: reports/report.html and models/student/. To compare models: .venv/bin/meddistill ui"

test: .venv/installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses 2 --dist worksteal

test-slow: .venv/installed-dev
	.venv/bin/pytest -m slow

.venv/installed: pyproject.toml constraints.txt
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: .venv/installed
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[dev,dask]'
	touch $@
