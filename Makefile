# Each target sets up what it needs in $(VENV). With `VENV=`, it uses $(PYTHON) as it is.
PYTHON ?= python3
VENV ?= .venv
# Passed on to pytest or the benchmark: make test ARGS="--model --huge"
ARGS ?=
# The extra that the NVIDIA driver takes, if there is one. CUDA 13 needs driver 580 and sm_75.
CUDA ?= $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null \
	| awk -F, 'NR == 1 && $$1 + 0 { print ($$1 + 0 >= 580 && $$2 + 0 >= 7.5 ? "cuda13" : "cuda12") }')

RUN := $(if $(VENV),$(VENV)/bin/python,$(PYTHON))
FOR_DEMO := $(if $(VENV),$(VENV)/demo-$(CUDA).done)
FOR_DEV := $(if $(VENV),$(VENV)/dev-$(CUDA).done)

.PHONY: demo test lint bench gpu-check

demo: $(FOR_DEMO)
	$(RUN) -m gpu_interleave demo

test: $(FOR_DEV)
	$(RUN) -m pytest -n auto --maxprocesses 4 --dist loadgroup $(ARGS)

lint: $(FOR_DEV)
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy

bench: $(FOR_DEV)
	$(RUN) -m benchmarks $(ARGS)

# A pool would hide overruns from the sanitizer. With none, freeing memory waits for the stream,
# so the tests of streams are left out of that run.
gpu-check: export GPU_INTERLEAVE_DEVICE = cuda
gpu-check: $(FOR_DEV)
	$(RUN) -c "import gpu_interleave; gpu_interleave.get_namespace()"
	$(RUN) -m pytest -m gpu $(ARGS)
	compute-sanitizer --tool memcheck --report-api-errors no --error-exitcode 1 \
		$(RUN) -m pytest -m gpu -k "not torch" --no-pool --ignore tests/test_gpu.py

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/demo-$(CUDA).done: pyproject.toml | $(VENV)/pyvenv.cfg
	$(RUN) -m pip install --quiet --editable ".[cpu$(CUDA:%=,%)]"
	touch $@

# The tests need CuPy and NVRTC even with no GPU. Two steps, because torch pins a CUDA of its own.
$(VENV)/dev-$(CUDA).done: pyproject.toml | $(VENV)/pyvenv.cfg
	$(RUN) -m pip install --quiet --editable ".[dev]"
	$(RUN) -m pip install --quiet --editable ".[$(or $(CUDA),cuda13)]"
	touch $@
