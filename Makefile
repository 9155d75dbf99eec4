PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PEERS ?= .venv-peers
SOURCES := setup.py probgrad/_kernels/adapters.py $(shell find probgrad -name '*.pyx' -o -name '*.pxd' -o -name '*.h')

# A build in place serves this machine alone, so it needs only the best variant that this CPU can run.
export PROBGRAD_VARIANTS ?= native

.PHONY: demo test docs bench lint wheel clean

demo: $(VENV)/.examples
	$(BIN)/python examples/breast_cancer.py

test: $(VENV)/.test
	$(BIN)/python -m pytest -q

docs: $(VENV)/.built
	$(BIN)/python docs/make_api.py

bench: $(VENV)/.built $(PEERS)/.installed
	$(BIN)/python benchmarks/run.py --peers $(PEERS)/bin/python

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint probgrad
	$(BIN)/mypy

# The sdist, and from it a wheel with every variant, in dist/.
wheel: $(VENV)/.release
	rm -rf dist
	PROBGRAD_VARIANTS= $(BIN)/python -m build

# The kernels are built in place, and again whenever their source changes.
$(VENV)/.built: $(SOURCES)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	@echo "Compiling the kernels; this takes a minute or two."
	find probgrad -name '*.so' -delete
	$(BIN)/python -m pip install -q -e .
	touch $@

# One extra's packages, without building the project again.
$(VENV)/.%: $(VENV)/.built pyproject.toml
	$(BIN)/python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']['$*'], sep='\n')" > $@.txt
	$(BIN)/python -m pip install -q -r $@.txt
	touch $@

# The libraries that the benchmarks compare with stay out of the project's own environment.
$(PEERS)/.installed:
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install -q numpyro torch==2.13.0 pyro-ppl
	touch $@

clean:
	rm -rf $(VENV) $(PEERS) build dist probgrad.egg-info
	find probgrad -name '*.so' -delete
