PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PEERS ?= .venv-peers
SOURCES := setup.py probgrad/_kernels/adapters.py $(shell find probgrad -name '*.pyx' -o -name '*.pxd' -o -name '*.h')

# A build in place serves this machine alone, so it needs only the best variant that this CPU can run.
export PROBGRAD_VARIANTS ?= native

.PHONY: demo test sanitize docs bench lint wheel clean

demo: $(VENV)/.examples
	$(BIN)/python examples/breast_cancer.py

test: $(VENV)/.test
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --dist worksteal

# The manual as a site, in build/docs. Any warning fails it, such as a broken link or a malformed docstring.
docs: $(VENV)/.docs
	rm -rf build/docs docs/reference
	$(BIN)/python -m sphinx --quiet --fail-on-warning docs build/docs

# The tests under AddressSanitizer and UBSan, in a copy of the tree. It needs GCC on Linux.
sanitize: $(VENV)/.test $(VENV)/.compile
	rm -rf build/sanitize && mkdir -p build/sanitize
	git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents -t build/sanitize
	cd build/sanitize && PROBGRAD_SANITIZE=1 CC=gcc $(abspath $(BIN))/python setup.py -q build_ext --inplace
	cd build/sanitize && LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 \
		$(abspath $(BIN))/python -m pytest -q --capture=sys -p tests.stress.red_zones $(TESTS)

bench: $(VENV)/.built $(PEERS)/.installed
	$(BIN)/python benchmarks/run.py --peers $(PEERS)/bin/python

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/cython-lint probgrad  # it looks for pycodestyle on the PATH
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

# What setup.py needs, for running it without pip.
$(VENV)/.compile: $(VENV)/.built pyproject.toml
	$(BIN)/python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['build-system']['requires'], sep='\n')" > $@.txt
	$(BIN)/python -m pip install -q -r $@.txt
	touch $@

# The libraries that the benchmarks compare with stay out of the project's own environment.
$(PEERS)/.installed:
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install -q numpyro torch==2.13.0 pyro-ppl
	touch $@

clean:
	rm -rf $(VENV) $(PEERS) build dist probgrad.egg-info docs/reference
	find probgrad -name '*.so' -delete
