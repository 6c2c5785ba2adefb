# Every target sets up what it needs, in a virtual environment beside this file.
PYTHON ?= python3
VENV ?= .venv
FULL ?= .venv-full
PINS ?=
APART = $(FULL)/bin/pip install --quiet --upgrade --no-deps --no-compile --only-binary :all: --target

.PHONY: demo test lint test-full test-oldest test-newest benchmark

demo: $(VENV)/installed
	$(VENV)/bin/deployval demo

test: $(VENV)/installed-dev
	$(VENV)/bin/pytest -q -n auto --maxprocesses 8 -m "not full"

lint: $(VENV)/installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# PyTorch, the peers, hub models, Ray, NVIDIA's bindings, and Chromium from the PATH.
test-full: $(FULL)/installed
	$(FULL)/bin/pytest -q -m full -n 2 --dist loadfile --durations 10

# The core suite as on a Jetson.
test-oldest: .venv-python3.10/bin/python
	$(MAKE) test VENV=$(VENV)-oldest PYTHON=$< PINS="'numpy<2'"

# ONNX Runtime has no wheel for 3.15 yet.
test-newest: .venv-python3.14/bin/python
	$(MAKE) test VENV=$(VENV)-newest PYTHON=$<

benchmark: $(VENV)/installed-dev $(FULL)/installed
	$(VENV)/bin/python -m tools.benchmarks --peers $(FULL)/bin/python

# That version of Python: from the PATH, or else from conda-forge.
.venv-python%/bin/python:
	python$* -m venv --without-pip .venv-python$* 2>/dev/null \
	|| micromamba create -qy -p ./.venv-python$* --override-channels -c conda-forge python=$* \
	|| { echo "Put python$* or micromamba on the PATH." >&2; exit 1; }

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet -e ".[edge]" $(PINS)
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(VENV)/bin/pip install --quiet -e ".[edge,openvino,plots,tasks,dev]" $(PINS)
	touch $@

$(FULL)/installed: pyproject.toml tools/peers.txt
	$(PYTHON) -m venv $(FULL)
	$(FULL)/bin/pip install --quiet -e ".[cpu,torch,openvino,plots,ray,tasks,dev]" -r tools/peers.txt
	-$(APART) $(FULL)/tensorrt-8 tensorrt-bindings==8.6.1  # has no wheel past Python 3.11
	$(APART) $(FULL)/tensorrt-10 tensorrt-cu12-bindings==10.3.0
	$(APART) $(FULL)/tensorrt-11 tensorrt-cu13-bindings==11.4.0.106
	$(APART) $(FULL)/tensorrt-rtx tensorrt-rtx-cu13-libs==1.7.1.116 tensorrt-rtx-cu13-bindings==1.7.1.116
	$(APART) $(FULL)/rapidocr rapidocr-onnxruntime==1.4.4  # only for its PP-OCR weights
	touch $@
