# Each target makes the environment that it needs.
PYTHON ?= python3
PINS = constraints.txt
LLM_FOLDER ?= build/llm
export ORT_DISABLE_TELEMETRY = 1
export OPENVINO_TELEMETRY_OPTOUT = 1
unexport PYTHONDONTWRITEBYTECODE
export PIP_DISABLE_PIP_VERSION_CHECK = 1

.PHONY: run llm test test-quick pytest test-slow test-zoo test-fleet soak lint bench check-hardware docs schema clean

run: .venv/ready
	.venv/bin/percore run $(ARGS)

# Takes a small language model from a search to an order. It needs micromamba and HAProxy.
llm: .venv/ready $(LLM_FOLDER)/llama/bin/llama-server $(LLM_FOLDER)/smollm2.gguf
	cd "$(LLM_FOLDER)" && PATH="$$PATH:$$PWD/llama/bin" "$(CURDIR)/.venv/bin/percore" plan \
	"$(CURDIR)/examples/llama-server.toml" --target 20 --price 0.10 --budget 10m --save order $(ARGS)

test: .venv-dev/ready
	$(MAKE) --no-print-directory -j 2 lint pytest

# Four at a time fill two cores, as many tests sleep. They are dealt singly, the long ones first.
pytest: .venv-dev/ready
	.venv-dev/bin/pytest -n 4 --dist load --maxschedchunk 1 $(ARGS)

# Files with "torch" in their names import it, which alone takes seconds.
test-quick: .venv-dev/ready
	.venv-dev/bin/pytest -n 2 tests/unit --ignore-glob '*/test_*torch*.py' -m 'not heavy and not slow' $(ARGS)

test-slow: .venv-dev/ready
	.venv-dev/bin/pytest -n 2 -m slow $(ARGS)

# torchvision, timm and open_clip need torch's full build, of several GB.
test-zoo: .venv-zoo/ready
	.venv-zoo/bin/pytest tests/zoo -o addopts= $(ARGS)

# Ray is started only where the network has nothing but loopback.
test-fleet: .venv-fleet/ready
	tests/fleet/isolated .venv-fleet/bin/pytest tests/fleet -o addopts= -rs $(ARGS)

soak: .venv/ready
	.venv/bin/python -m bench.soak $(ARGS)

lint: .venv-dev/ready
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy
	.venv-dev/bin/lint-imports

# For a vendor's environment: make check-hardware ARGS="--python PATH"
check-hardware: .venv/ready
	.venv/bin/percore check-hardware $(ARGS)

bench: .venv-bench/ready
	.venv-bench/bin/python -m bench $(ARGS)

# Writes the reference of flags and the schema of results.
docs schema: .venv/ready
	.venv/bin/python docs/generate.py

clean:
	rm -rf .venv .venv-* build

.venv/ready: INSTALL = .
.venv-dev/ready: INSTALL = .[dev]
.venv-bench/ready: INSTALL = .[dev,bench]
.venv-fleet/ready: INSTALL = .[fleet-dev]
.venv-zoo/ready: INSTALL = .[dev,zoo]
.venv-zoo/ready: PINS = .venv-zoo/constraints.txt
.venv-zoo/ready: .venv-zoo/constraints.txt
%/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet --no-compile -c $(PINS) -e '$(INSTALL)'
	touch $@

$(LLM_FOLDER)/llama/bin/llama-server:
	micromamba create --yes --quiet --prefix "$(abspath $(LLM_FOLDER))/llama" \
	--channel conda-forge 'llama.cpp=*=cpu*'

$(LLM_FOLDER)/smollm2.gguf: | .venv/ready
	mkdir -p "$(@D)"
	.venv/bin/pip install --quiet -c $(PINS) gguf==0.19.0
	HF_HUB_DISABLE_TELEMETRY=1 .venv/bin/python examples/smollm2_to_gguf.py "$@"

# `make bench` sets percore beside it.
$(LLM_FOLDER)/guidellm/bin/guidellm:
	$(PYTHON) -m venv "$(LLM_FOLDER)/guidellm"
	"$(@D)/pip" install --quiet --no-compile $$(grep '^torch==' $(PINS)) guidellm==0.8.1

# The zoo has the usual pins, apart from torch's.
.venv-zoo/constraints.txt: constraints.txt constraints-zoo.txt
	mkdir -p $(@D)
	grep -v '^torch==' constraints.txt | cat - constraints-zoo.txt > $@
