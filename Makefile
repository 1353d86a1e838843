PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check benchmark lock install

demo: install
	$(BIN)/coweave demo

# BLAS threads that wait for a core spin, which would slow the two test processes several times over.
test: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: install
	for name in network mediation moderated preprocessing reading service shards; do \
		$(BIN)/python -m benchmarks.$$name || exit; \
	done

lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-annotate \
		--custom-compile-command "make lock" --output-file requirements.lock pyproject.toml

install: .venv/installed

.venv/installed: requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Coweave needs Python 3.11 or later: try make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing the dependencies into .venv; this takes a minute or two."
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements.lock
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --editable .
	touch $@
