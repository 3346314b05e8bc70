PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: install demo test drills gpu lint

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --constraint constraints.txt --editable ".[train,ray,dev]"
	touch $@

demo: install
	.venv/bin/dvc repro

# Compiled first, since the tests start MRDF hundreds of times.
test: install
	.venv/bin/python -m compileall -q mrdf
	.venv/bin/pytest --numprocesses 2 --maxschedchunk 1

# Linux only: namespaces give them a network of loopback alone, and a disk to fill.
drills: install
	unshare --map-root-user --net --mount .venv/bin/pytest tests/drills/test_*.py

gpu: install
	.venv/bin/mrdf bench --gpu

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
