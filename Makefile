PYTHON ?= python3
BIN := .venv/bin
# The tests start many processes, and each would compile Django anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-system test-postgresql test-all lint lock lowest messages benchmark airline drafts faults \
	simulate reference-servers

demo: .venv/.runtime
	$(BIN)/fcaudit demo $(ARGS)

IN_PARALLEL := $(BIN)/pytest -n 3 --dist loadgroup --no-loadscope-reorder
MAIN_PATHS := tests/system/test_main_paths.py
# These ask only whether a provider's bytes pass through, which no database changes.
PASSING_THROUGH := tests/django/proxy/test_provider_recordings.py tests/django/proxy/comparison
# In process, but slow: each goes through a whole corpus, or every page, route or framework.
SWEEPS := $(addprefix tests/django/, gate/test_recordings.py rules/test_airline.py review/test_figures.py) \
	$(addprefix tests/django/, isolation audit/test_redaction.py proxy/test_frameworks.py proxy/scenarios) \
	tests/django/review/test_drafts_measured.py $(PASSING_THROUGH)

test: .venv/.development
	$(IN_PARALLEL) -o testpaths="$(MAIN_PATHS) tests/django tests/unit" $(addprefix --ignore ,$(SWEEPS)) $(ARGS)

test-system: .venv/.development reference-servers
	$(IN_PARALLEL) -o testpaths="tests/system $(SWEEPS)" --ignore $(MAIN_PATHS) $(ARGS)

# Django has one database a process, so tests/django runs again for PostgreSQL.
test-postgresql: .venv/.development
	$(BIN)/pytest --ds tests.settings.postgresql -o testpaths=tests/django $(addprefix --ignore ,$(PASSING_THROUGH)) $(ARGS)

# The system tests mostly wait, which leaves room for another part beside them.
test-all: test
	@$(MAKE) --no-print-directory --jobs 2 --keep-going --output-sync test-system test-postgresql

benchmark: .venv/.development
	$(BIN)/python -m benchmarks.speed $(ARGS)

airline: .venv/.development
	$(BIN)/python -m benchmarks.airline $(ARGS)

drafts: .venv/.development
	$(BIN)/python -m benchmarks.drafts $(ARGS)

faults: .venv/.development
	$(BIN)/python -m benchmarks.faults $(ARGS)

simulate: .venv/.development
	$(BIN)/python -m tests.simulation $(ARGS)

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The compiled catalogue is committed, so that installing fcaudit needs no gettext.
DJANGO := $(BIN)/python -m django
messages: .venv/.development
	$(DJANGO) makemessages --settings fcaudit.settings --all --no-location --no-obsolete --no-wrap --ignore tests
	$(DJANGO) compilemessages --settings fcaudit.settings --ignore .venv

# The lock files name versions only, so they work with any package index.
COMPILE := $(BIN)/uv pip compile -q pyproject.toml --universal --python-version 3.11 --no-header --no-annotate
lock: $(BIN)/uv
	$(COMPILE) --all-extras --group dev -o requirements/dev.txt
	$(COMPILE) --constraint requirements/dev.txt -o requirements/base.txt

# Proves the lower bounds: each dependency and extra at the oldest version allowed, with test tools that fit them.
LOWEST := .venv/lowest
LOWEST_TESTS := $(MAIN_PATHS) tests/unit/policy tests/unit/registry tests/unit/replay tests/unit/handlers \
	tests/system/test_redis_tls.py tests/system/test_redis.py::test_every_connection_has_the_options_of_the_url \
	tests/system/test_install.py::test_the_client_installs_alone_and_gates_a_call[lowest] \
	$(addprefix tests/django/, ops admin/test_sso.py admin/test_users.py api/test_requests.py audit/test_export.py) \
	$(addprefix tests/django/, gate/test_verdicts.py proxy/test_chat.py review/test_pages.py) \
	$(addprefix tests/django/client/test_, declaring.py langchain.py langgraph.py mcp_serving.py openai_agents.py)
# Schemathesis is left out: it needs a newer jsonschema-rs than fcaudit does.
lowest: $(BIN)/uv
	$(BIN)/uv venv -q --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip compile -q pyproject.toml --python $(LOWEST) --all-extras --resolution lowest-direct --no-deps \
		--no-header --no-annotate -o $(LOWEST)/bounds.txt
	$(BIN)/uv pip install -q --python $(LOWEST) -r $(LOWEST)/bounds.txt --group dev -e .
	$(LOWEST)/bin/pytest $(LOWEST_TESTS) -k "not schemathesis" $(ARGS)

# MCP's reference servers, for tests/system/once/test_mcp_reference_servers.py. Without npm, the filesystem's test skips.
REFERENCE := .venv/reference
FILESYSTEM_SERVER := 2026.8.31
GIT_SERVER := 2026.10.19
reference-servers: $(REFERENCE)/.git-$(GIT_SERVER) $(if $(shell command -v npm),$(REFERENCE)/.filesystem-$(FILESYSTEM_SERVER))

$(REFERENCE)/.filesystem-%: $(BIN)/uv
	mkdir -p $(REFERENCE)
	npm install --prefix $(REFERENCE) --loglevel error --no-package-lock --ignore-scripts --no-audit --no-fund \
		@modelcontextprotocol/server-filesystem@$*
	touch $@

# In an environment of its own, so that it can need another version of the MCP SDK than fcaudit does.
$(REFERENCE)/.git-%: $(BIN)/uv
	$(BIN)/uv venv -q --clear --python $(BIN)/python $(REFERENCE)/git
	$(BIN)/uv pip install -q --python $(REFERENCE)/git mcp-server-git==$*
	touch $@

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q --disable-pip-version-check --constraint requirements/dev.txt uv

.venv/.runtime: $(BIN)/uv requirements/base.txt pyproject.toml
	$(BIN)/uv pip install -q --python $(BIN)/python -r requirements/base.txt -e .
	touch $@

.venv/.development: $(BIN)/uv requirements/dev.txt pyproject.toml
	$(BIN)/uv pip install -q --python $(BIN)/python -r requirements/dev.txt -e .
	touch $@
