PYTHON ?= python3
VENV ?= .venv
CUDA ?= 13
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal
QUICK := tests/graph tests/models
BUILD_INPUTS := pyproject.toml setup.cfg $(wildcard dnn/runtime/cpu/source/* dnn/runtime/cpu/source/*/* dnn/runtime/formulas/*)

.PHONY: demo test test-quick test-sanitizers test-gpu lint docs packages benchmark clean

demo: $(VENV)/.base
	$(BIN)/python examples/digits_cnn.py

test: $(VENV)/.test $(VENV)/.nvrtc
	$(PYTEST) $(ARGS)
	$(PYTEST) --device standin $(ARGS)

test-quick: $(VENV)/.test
	$(PYTEST) $(QUICK) $(ARGS)

# The address and undefined-behaviour sanitizers, on a build of their own under build/address.
test-sanitizers: $(VENV)/.test
	PYTHON=$(abspath $(BIN))/python tests/kernels/check_build.sh address \
		$(wildcard tests/kernels/test_program*.py tests/plans) $(ARGS)

# In an environment of its own, since only one build of CuPy can be installed at a time.
test-gpu:
	$(MAKE) VENV=$(VENV)-gpu $(VENV)-gpu/.test $(VENV)-gpu/.cuda$(CUDA)
	$(VENV)-gpu/bin/python -m pytest --device gpu $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/python docs/api.py build/api

packages: $(VENV)/.packages
	$(BIN)/python .ci/packages.py

benchmark: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

clean:
	rm -rf $(VENV) $(VENV)-gpu build dist *.egg-info dnn/runtime/cpu/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Each stamp stands for an install. Only this one compiles the kernels.
$(VENV)/.base: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(addprefix $(VENV)/.,bench cuda12 cuda13 docs lint nvrtc packages test): $(VENV)/.%: pyproject.toml | $(VENV)/.base
	$(BIN)/python -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
		print(*project['dependencies'], *project['optional-dependencies']['$*'], sep='\n')" > $@.txt
	$(BIN)/python -m pip install --quiet --requirement $@.txt
	touch $@
