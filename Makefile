PYTHON ?= python3
# DVC finds a stage's `python` on PATH.
export PATH := $(CURDIR)/.venv/bin:$(PATH)
export DO_NOT_TRACK := 1

# Where Linux with no NVIDIA GPU gets torch, since PyPI's brings gigabytes of CUDA libraries. Empty leaves it to PyPI.
CPU_TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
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
	@if [ -n "$(CPU_TORCH_INDEX)" ] && [ "$$(uname)" = Linux ] && ! nvidia-smi --list-gpus >/dev/null 2>&1; then \
	    echo "No NVIDIA GPU answers, so torch is installed for the CPU alone."; \
	    $(PIP) --no-deps --retries 1 --index-url "$(CPU_TORCH_INDEX)" torch 2>/dev/null \
	    || echo "$(CPU_TORCH_INDEX) cannot be reached; torch comes from the usual index."; \
	fi
	touch $@

.venv/for-run: .venv/created pyproject.toml
	$(PIP) --editable .
	touch $@

.venv/for-tests: .venv/created pyproject.toml
	$(PIP) --editable '.[dev]'
	@# Only D4RL's catalogue is used, and its dependencies are old simulators. openpi's client asks for an old NumPy.
	$(PIP) --no-deps d4rl==1.1 openpi-client==0.1.2
	touch $@ .venv/for-run
