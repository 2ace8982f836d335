PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
# Where .ci/install puts the programs that the machine lacks.
export PATH := $(CURDIR)/.tools/bin:$(CURDIR)/.tools/env/bin:$(PATH)

# Tests start the command hundreds of times, and should not compile it each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup eval test lint gate bench limits soak llama-check docker-check

eval: $(READY)
	$(BIN)/bonsai eval --fail-on-task-failure

test: $(READY)
	$(BIN)/pytest -n auto --dist loadfile $(if $(filter-out 0,$(FULL)),--full) $(ARGS)

setup: $(READY)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gate: $(READY)
	for suite in m2_10 release_gating language_acceptance task_todo read_efficiency; do \
		$(BIN)/bonsai eval --suite $$suite --baseline eval/baselines/release-v1.toml --fail-on-task-failure || exit; \
	done

bench: $(READY)
	bash -euo pipefail .ci/install/20-toolchains.sh
	bash -euo pipefail .ci/install/50-neighbours.sh
	$(BIN)/python benchmarks/bench.py $(ARGS)
	$(if $(ARGS),,$(BIN)/python benchmarks/live_concurrency.py)
	$(if $(ARGS),,$(BIN)/python benchmarks/history.py)

limits: $(READY)
	$(BIN)/python -m benchmarks.limits $(ARGS)

soak: $(READY)
	$(BIN)/python -m tests.support.soak $(ARGS)

llama-check: $(READY)
	$(BIN)/python scripts/llama_check.py $(ARGS)

docker-check: $(READY)
	scripts/docker_check.sh $(BIN)/pytest --full tests/sandbox tests/suite/harbor/test_images.py -k 'container and not ordinary or rootful' $(ARGS)

$(READY): pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: set PYTHON")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --requirement requirements-dev.txt --editable .
	touch $@
