PYTHON ?= python3
# DVC finds a stage's `python` on PATH.
export PATH := $(CURDIR)/.venv/bin:$(PATH)
export DO_NOT_TRACK := 1

# An index to take torch from, such as PyTorch's own for the CPU: PyPI's build for Linux brings gigabytes of CUDA libraries.
TORCH_INDEX ?=
PIP = .venv/bin/python -m pip install --quiet $(PIP_FLAGS) --constraint constraints.txt

.PHONY: run test quick lint install

run: .venv/for-run
	dvc repro
	@# As an experiment, this run stays in `dvc exp show` beside later ones.
	@dvc exp save --quiet --force --name make-run || echo "The run is complete, but was not saved as an experiment."

# One worker more than the cores: the tests of servers mostly wait.
test: install
	pytest --numprocesses 3 --dist loadgroup

quick: install
	pytest --numprocesses 2 --dist loadgroup -m 'not slow'

lint: install
	ruff check .
	ruff format --check .
	mypy
	lint-imports

# With every extra, and the tools of the tests.
install: .venv/for-tests

.venv/created: constraints.txt
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	test -z "$(TORCH_INDEX)" || $(PIP) --no-deps --index-url "$(TORCH_INDEX)" torch
	touch $@

.venv/for-run: .venv/created pyproject.toml
	$(PIP) --editable .
	touch $@

.venv/for-tests: .venv/created pyproject.toml
	$(PIP) --editable '.[dev]'
	@# Only D4RL's catalogue is used, and its dependencies are old simulators. openpi's client asks for an old NumPy.
	$(PIP) --no-deps d4rl==1.1 openpi-client==0.1.2
	touch $@ .venv/for-run
