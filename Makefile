VENV ?= .venv
PYTHON ?= python3
OLDEST_PYTHON ?= $(PYTHON)
COMPILE ?= --compile-bytecode
BIN := $(VENV)/bin

PADDLE2 := $(VENV)-paddle2
LOWEST := $(VENV)-lowest

# With MAY_SKIP=gpu,shared a test that skips for any other reason fails.
PYTEST_FLAGS = -n auto --maxprocesses 8 --dist worksteal -q --tb=short $(if $(MAY_SKIP),--may-skip $(MAY_SKIP))
# The tests share the cores, so more threads would only spin.
ONE_THREAD := OMP_NUM_THREADS=1

.PHONY: demo test test-slow test-gpu test-paddle2 test-lowest lint install

demo: install
	$(BIN)/ppdet-lite demo

test: install
	$(ONE_THREAD) $(BIN)/pytest $(PYTEST_FLAGS) -m "not slow"

test-slow: install
	$(ONE_THREAD) $(BIN)/pytest $(PYTEST_FLAGS) -m slow

test-gpu: install
	$(BIN)/pytest -m gpu

# The tests whose outcome depends on Paddle's version.
ON_PADDLE2 := tests/engine tests/optim tests/callbacks/test_monitors.py tests/callbacks/test_steering.py \
	tests/modeling/test_bfloat16.py tests/modeling/test_fusion.py \
	tests/cli/test_main_job.py tests/release/test_promises.py tests/release/test_other_paddle.py \
	tests/gpu_rules/test_families.py::test_no_kernel_gets_what_it_refuses \
	tests/export/test_export.py::test_an_export_holds_no_path_of_this_machine \
	$(patsubst %,'tests/zoo/test_families.py::test_an_export_predicts_what_the_live_model_does[%-paddle]',fcos ppyoloe_seg) \
	$(patsubst %,--ignore tests/engine/test_%.py,endings faults run_folder stopping) \
	$(addprefix --deselect tests/engine/,test_distributed.py::test_two_ranks_resume \
		test_objective.py::test_two_ranks test_rcnn_training.py::test_two_ranks)

# The GPU wheel of Paddle 2.6.2, which also runs on a CPU. It takes 3 GB.
test-paddle2: install $(PADDLE2)/installed
	$(ONE_THREAD) PPDET_LITE_OTHER_PYTHON=$(abspath $(BIN))/python \
		$(PADDLE2)/bin/python -m pytest $(PYTEST_FLAGS) $(ON_PADDLE2)

$(PADDLE2)/installed: $(VENV)/installed
	test -x $(PADDLE2)/bin/python || $(OLDEST_PYTHON) -m venv --without-pip $(PADDLE2)
	$(BIN)/uv pip install --quiet $(COMPILE) --python $(PADDLE2) --editable ".[gpu,dev]" paddlepaddle-gpu==2.6.2
	touch $@

# The oldest release of each dependency that pyproject.toml allows. TESTS narrows the run.
test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/python -m pytest $(PYTEST_FLAGS) $(TESTS)

$(LOWEST)/installed: $(VENV)/installed
	$(PYTHON) -m venv --clear --without-pip $(LOWEST)
	$(BIN)/uv pip install --quiet $(COMPILE) --python $(LOWEST) --resolution lowest-direct --editable ".[cpu,dev]"
	touch $@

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
	$(BIN)/uv pip install --quiet $(COMPILE) --python $(VENV) --editable \
		".[dev$$($(BIN)/uv pip show --quiet --python $(VENV) paddlepaddle-gpu >/dev/null || echo ,cpu)]"
	$(BIN)/uv pip install --quiet --python $(VENV) --no-deps "trackeval>=1.3"  # it would replace OpenCV
	touch $@
