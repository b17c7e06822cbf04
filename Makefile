VENV ?= .venv
PYTHON ?= python3
BIN := $(VENV)/bin

.PHONY: demo test test-gpu lint install

demo: install
	$(BIN)/ppdet-lite demo

test: install
	$(BIN)/pytest -n auto --maxprocesses 8 -q

test-gpu: install
	$(BIN)/pytest -m gpu

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/installed

# An environment that already has a Paddle, such as the GPU's, keeps it.
$(VENV)/installed: pyproject.toml setup.py $(wildcard ppdet_lite/modeling/ops/kernels/*.[ch])
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(VENV) --editable \
		".[dev$$($(BIN)/uv pip show --quiet --python $(VENV) paddlepaddle-gpu >/dev/null || echo ,cpu)]"
	touch $@
