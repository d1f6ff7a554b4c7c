PYTHON ?= python3
# DVC finds a stage's `python` on PATH.
export PATH := $(CURDIR)/.venv/bin:$(PATH)
export DO_NOT_TRACK := 1

.PHONY: run test lint install

run: install
	dvc repro
	@# As an experiment, this run stays in `dvc exp show` beside later ones.
	@dvc exp save --quiet --force --name make-run || echo "The run is complete, but was not saved as an experiment."

# One worker more than the cores: the tests of servers mostly wait.
test: install
	pytest --numprocesses 3 --dist loadgroup

lint: install
	ruff check .
	ruff format --check .
	mypy
	lint-imports

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet $(PIP_FLAGS) --constraint constraints.txt --editable '.[dev]'
	@# Only D4RL's catalogue is used, and its dependencies are old simulators. openpi's client, for tests, asks for an old NumPy.
	.venv/bin/python -m pip install --quiet --no-deps d4rl==1.1 openpi-client==0.1.2
	touch $@
