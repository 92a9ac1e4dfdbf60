PYTHON ?= python3
BIN := .venv/bin
# The tests start many processes, and each would compile Django anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-postgresql lint lock benchmark airline faults simulate

demo: .venv/.runtime
	$(BIN)/fcaudit demo $(ARGS)

test: .venv/.development
	@$(MAKE) --no-print-directory --jobs 2 --keep-going test-all test-postgresql

test-all:
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

# Django has one database a process, so tests/django runs again for PostgreSQL. Its output is held back until it ends.
# pytest exits with 5 when ARGS select none of those tests.
test-postgresql:
	@said=$$($(BIN)/pytest -q --ds tests.settings.postgresql -o testpaths=tests/django $(ARGS) 2>&1); code=$$?; \
	[ $$code = 5 ] || { printf '\ntests/django on PostgreSQL:\n%s\n' "$$said"; exit $$code; }

benchmark: .venv/.development
	$(BIN)/python -m benchmarks.speed $(ARGS)

airline: .venv/.development
	$(BIN)/python -m benchmarks.airline $(ARGS)

faults: .venv/.development
	$(BIN)/python -m benchmarks.faults $(ARGS)

simulate: .venv/.development
	$(BIN)/python -m tests.simulation $(ARGS)

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The lock files name versions only, so they work with any package index.
COMPILE := $(BIN)/uv pip compile -q pyproject.toml --universal --python-version 3.11 --no-header --no-annotate
lock: $(BIN)/uv
	$(COMPILE) --all-extras --group dev -o requirements/dev.txt
	$(COMPILE) --constraint requirements/dev.txt -o requirements/base.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q --disable-pip-version-check --constraint requirements/dev.txt uv

.venv/.runtime: $(BIN)/uv requirements/base.txt pyproject.toml
	$(BIN)/uv pip install -q --python $(BIN)/python -r requirements/base.txt -e .
	touch $@

.venv/.development: $(BIN)/uv requirements/dev.txt pyproject.toml
	$(BIN)/uv pip install -q --python $(BIN)/python -r requirements/dev.txt -e .
	touch $@
