PYTHON ?= python3
BIN := .venv/bin
WORKERS ?= 2
TORCH_PYTHON ?= $(PYTHON)
# The demo takes a CUDA torch where there is an nvcc, and shows the fallback on a CPU torch elsewhere.
DEMO_TORCH := $(if $(shell command -v nvcc),cuda13,cpu)

.PHONY: demo test test-heavy test-long test-all test-gpu test-windows corpus fuzz stress history snapshot lint bench bench-edit bench-cluster bench-dependencies bench-limits

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: .venv/ready
	$(BIN)/python -m tests.support.envs $(DEMO_TORCH) .venv/demo
	$(BIN)/buildkit build example --python .venv/demo --provision
	.venv/demo/bin/python -m buildkit_example
	$(BIN)/buildkit report last

test: .venv/ready
	$(BIN)/pytest -n $(WORKERS) --dist worksteal -m "not slow and not heavy and not long"

test-heavy: .venv/ready
	$(BIN)/pytest -n $(WORKERS) --dist worksteal -m "(slow or heavy) and not long" --durations=10

test-long: .venv/ready
	$(BIN)/pytest -n $(WORKERS) --dist worksteal -m long --durations=10

test-all: lint test test-heavy

# It installs nothing, so that it runs with no network. TORCH_PYTHON is the machine's own Python, with its torch.
test-gpu:
	$(if $(wildcard .venv/ready),$(BIN)/python,$(PYTHON)) -m tests.gpu --python $(TORCH_PYTHON) $(GPU)

# It makes its own environments, so that it needs nothing but Python and Visual Studio.
test-windows:
	$(PYTHON) -m tests.windows $(WINDOWS)

corpus: .venv/ready
	$(BIN)/python -m tests.corpus_setup $(CORPUS)
	$(BIN)/python -m tests.corpus $(CORPUS)

fuzz: .venv/ready
	$(BIN)/python -m tests.fuzz_dependencies $(FUZZ)
	$(BIN)/python -m tests.fuzz_layouts $(FUZZ)
	$(BIN)/python -m tests.fuzz $(FUZZ)

stress: .venv/ready
	$(BIN)/python -m tests.stress $(STRESS)

history: .venv/ready
	$(BIN)/python -m tools.history

snapshot: .venv/ready
	$(BIN)/python -m tests.release.surface

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 buildkit

bench: bench-edit
	$(BIN)/python -m benchmarks.compile $(BENCH)

bench-edit: .venv/ready
	$(BIN)/python -m benchmarks.edit_loop $(EDIT)

bench-cluster: .venv/ready
	$(BIN)/python -m benchmarks.cluster $(BENCH)

bench-dependencies: .venv/ready
	$(BIN)/python -m benchmarks.dependencies

bench-limits: .venv/ready
	$(BIN)/python -m benchmarks.limits
