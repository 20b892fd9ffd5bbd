# Each target sets up what it needs in $(VENV). With `VENV=`, it uses $(PYTHON) as it is.
PYTHON ?= python3
# Passed on to pytest or the benchmark: make test ARGS="--model --huge"
ARGS ?=
# Where `make gpu-report` writes, and the seconds that it may take.
REPORT ?= gpu-report
DEADLINE ?= 540
# The extra that the NVIDIA driver takes, if there is one. CUDA 13 needs driver 580 and sm_75.
CUDA ?= $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null \
	| awk -F, 'NR == 1 && $$1 + 0 { print ($$1 + 0 >= 580 && $$2 + 0 >= 7.5 ? "cuda13" : "cuda12") }')
# Another torch than the pinned one, in an environment of its own: make test TORCH=2.11.0
TORCH ?=
# CuPy for CUDA 12 would load the compiler of any CUDA 13 beside it, so it lives apart.
VENV ?= .venv$(if $(filter cuda12,$(CUDA)),-cuda12,$(TORCH:%=-torch%))

RUN := $(if $(VENV),$(VENV)/bin/python,$(PYTHON))
PYTEST := $(RUN) -m pytest -n auto --maxprocesses 4 --dist worksteal
# By default it would refuse our NVTX ranges, and give Python only 10 s to reach CUDA.
SANITIZER := compute-sanitizer --nvtx no --launch-timeout 300 --report-api-errors no \
	--error-exitcode 1
FOR_DEMO := $(if $(VENV),$(VENV)/demo-$(CUDA).done)
FOR_DEV := $(if $(VENV),$(VENV)/dev-$(CUDA).done)
WITH_OTHER_TORCH := ".[tools,torch-tools]" "torch==$(TORCH)"
# The tests load one file of each, which needs only torch. AutoAWQ itself would pin an old torch.
PACKERS := autoawq==0.2.7 compressed-tensors==0.21.0
# What transformers needs to load AWQ and GPTQ on a CPU. GPTQModel itself would pin another torch.
LOADERS := gptqmodel==7.7.0 optimum==2.3.1 accelerate==1.16.0 defuser==0.0.28 device-smi==0.5.7 \
	logbar==0.4.15 pypcre==0.6.4 tokenicer==0.0.14 dill threadpoolctl

.PHONY: demo loaders test lint compilers barriers bench gpu-check gpu-report

demo: $(FOR_DEMO)
	$(RUN) -m gpu_interleave demo

loaders: $(FOR_DEV)
	$(RUN) -m pip install --quiet --no-deps $(LOADERS)

# The tests start Python hundreds of times, and none of those should have to compile the package.
test: export PYTHONDONTWRITEBYTECODE =
test: $(FOR_DEV)
	$(PYTEST) $(ARGS)

lint: $(FOR_DEV)
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy

compilers: $(FOR_DEV)
	$(RUN) -m tests.compilers $(ARGS)

barriers: $(FOR_DEV)
	$(RUN) -m tests.barriers

bench: $(FOR_DEV)
	$(RUN) -m benchmarks $(ARGS)

# A pool, or allocations with no padding between them, would hide overruns from the sanitizer. With
# no pool, freeing memory waits for the stream, so the tests of streams are left out of that run.
gpu-check: export GPU_INTERLEAVE_DEVICE = cuda
gpu-check: $(FOR_DEV)
	$(RUN) -c "import gpu_interleave; gpu_interleave.get_namespace()"
	$(PYTEST) -m gpu $(ARGS)
	$(SANITIZER) --tool memcheck --padding 256 $(RUN) -m pytest -m gpu --no-pool \
		-k "not torch and not jax" --ignore tests/test_gpu.py
	$(SANITIZER) --tool racecheck $(RUN) -m pytest -m gpu tests/test_kernel_safety.py
	$(SANITIZER) --tool synccheck $(RUN) -m pytest -m gpu tests/test_kernel_safety.py

gpu-report: $(FOR_DEV)
	$(RUN) -m benchmarks.gpu_report --folder "$(REPORT)" --deadline $(DEADLINE) \
		--sanitizer "$(SANITIZER)" $(ARGS)

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/demo-$(CUDA).done: pyproject.toml | $(VENV)/pyvenv.cfg
	$(RUN) -m pip install --quiet --editable ".[cpu$(CUDA:%=,%)]"
	touch $@

# The tests need CuPy and NVRTC even with no GPU. Two steps, because torch pins a CUDA of its own.
# That is CUDA 13, so an environment for CUDA 12 gets no torch.
$(VENV)/dev-$(CUDA).done: pyproject.toml | $(VENV)/pyvenv.cfg
ifeq ($(CUDA),cuda12)
	$(RUN) -m pip install --quiet --editable ".[tools,cuda12]" "cuda-bindings==12.*"
else
	$(RUN) -m pip install --quiet --editable $(if $(TORCH),$(WITH_OTHER_TORCH),".[dev]")
	$(RUN) -m pip install --quiet --editable ".[cuda13]"
	$(RUN) -m pip install --quiet --no-deps $(PACKERS)
endif
	touch $@
