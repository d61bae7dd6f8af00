# `sudo make test` and `sudo make bench` need root. `make demo` needs it only for missing packages.

# The system's interpreter, which every user can run.
PYTHON ?= /usr/bin/python3
VENV ?= .venv
export TEST_PROGRAMS ?= /opt/enforcer-test-programs
NPM_CLIENTS = tests/npm/node_modules/.package-lock.json
CLIENTS = $(NPM_CLIENTS) $(TEST_PROGRAMS)/gh.ready $(TEST_PROGRAMS)/github-api.ready
BASE_PACKAGES = python3-venv libseccomp2 git gh iproute2
PACKAGES = $(BASE_PACKAGES) acl attr build-essential busybox-static chromium curl \
	default-jdk-headless e2fsprogs gpg gpg-agent mount openssh-client patch perl rsync systemd \
	systemd-container tmux vim
SUDO = $(if $(filter 0,$(shell id -u)),,sudo)
INSTALL = $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends

define ensure_packages
	@[ "$$(dpkg-query -W -f='$${Status}\n' $(1) 2>&1 | grep -vc 'ok installed')" = 0 ] || \
		{ $(SUDO) apt-get update -qq && $(INSTALL) $(1); }
endef

define check_source
	$(VENV)/bin/ruff check --no-cache
	$(VENV)/bin/ruff format --check --no-cache
	$(VENV)/bin/mypy $(1)
	$(VENV)/bin/lint-imports --no-cache
endef

.PHONY: demo test test-quick test-rootless check pins bench eval fuzz test-faults test-kernel test-tools
.PHONY: test-inputs test-all test-upgrade test-everyday test-pythons

demo:
	$(call ensure_packages,$(BASE_PACKAGES))
	@$(MAKE) --no-print-directory $(VENV)/.demo
	$(VENV)/bin/python -m demo

SAMPLE = --sample
test: test-tools
	@$(MAKE) --no-print-directory -j 2 -o test-tools check $(CLIENTS)
	$(VENV)/bin/pytest -q -n 3 $(SAMPLE)
	$(VENV)/bin/pytest -q -n 3 --rootless -m both_modes $$(grep -rl --include='test_*.py' mark.both_modes tests)

# Outside CI: the same, with every case of the tests that are marked `sampled`.
test-all: SAMPLE =
test-all: test

# Outside CI: every enforcement test again, with no service. Each run then takes a second to start.
ENFORCEMENT = files network hostile guard gateway mcp_gateway control undo accept agents terminal
test-rootless: test-tools $(CLIENTS)
	$(VENV)/bin/pytest -q -n 3 --rootless $(addprefix tests/,$(ENFORCEMENT))

# Outside CI: real toolchains and package managers, from a home where each was already used.
# They come from conda-forge, so this needs micromamba. ARGS go to pytest.
PROGRAMS = $(patsubst tests/everyday/install/%.sh,$(TEST_PROGRAMS)/%.ready,$(wildcard tests/everyday/install/*.sh))
test-everyday: test-tools $(CLIENTS) $(PROGRAMS)
	$(VENV)/bin/pytest -q -n 2 --timeout 300 tests/everyday $(ARGS)

vpath %.sh tests/install tests/everyday/install
$(TEST_PROGRAMS)/github-api.ready: tests/install/github_routes.py
$(TEST_PROGRAMS)/%.ready: %.sh
	rm -rf $(TEST_PROGRAMS)/$* && umask 022 && mkdir -p $(TEST_PROGRAMS) && sh -e $< $(TEST_PROGRAMS)/$*
	@touch $@

# Outside CI: a short set of tests on other Pythons, each a version of conda-forge's or a path.
PYTHONS ?= 3.11 3.12 3.13 3.14 3.15
test-pythons: test-tools $(CLIENTS)
	sh -e tests/pythons/run.sh $(TEST_PROGRAMS)/pythons $(PYTHONS)

# Needs no root. It keeps no cache in the checkout, where `sudo make test` leaves root's.
test-quick: $(VENV)/.test
	$(call check_source,--cache-dir ~/.cache/enforcer-mypy)
	$(VENV)/bin/pytest -q -n 3 -p no:cacheprovider -m 'not needs_root and not slow'

check: test-tools
	$(call check_source)

# After a change to the dependencies in pyproject.toml. ARGS=--upgrade takes the newest versions.
pins:
	$(VENV)/bin/uv pip compile -q pyproject.toml -o requirements.txt --generate-hashes \
		--universal --python-version 3.11 --custom-compile-command 'make pins' $(ARGS)

# Outside CI: the fault test's long form, at about a second a trial.
FAULT_SEEDS ?= 0:2000
test-faults: test-tools
	FAULT_SEEDS=$(FAULT_SEEDS) $(VENV)/bin/pytest -q -n 3 tests/faults

# Outside CI: upgrades a released service that has live runs. RELEASES names other commits.
test-upgrade: test-tools $(VENV)/.upgrade
	$(VENV)/bin/pytest -q tests/service/upgrade.py

# The enforcement tests on the oldest kernel that we support, under emulation. ARGS go to pytest.
test-kernel: test-tools
	$(call ensure_packages,qemu-system-x86 kmod cpio)
	$(VENV)/bin/python -m tests.kernel.machine $(ARGS)

bench: test-tools
	$(call ensure_packages,bubblewrap ripgrep socat)
	$(VENV)/bin/python -m bench

# In an environment of its own: AgentDojo brings the clients of several model vendors.
eval: $(VENV)-eval/.ready
	$(VENV)-eval/bin/python -m eval $(ARGS)

$(VENV)-eval/.ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)-eval && $(VENV)-eval/bin/pip install -q -e '.[eval]'
	@touch $@

# Outside CI. ARGS name one harness, or give --seconds for each.
fuzz: $(VENV)/.fuzz
	$(VENV)/bin/python -m fuzz $(ARGS)

test-tools:
	$(call ensure_packages,$(PACKAGES))
	@command -v npm >/dev/null || { apt-get update -qq && $(INSTALL) nodejs npm; }
	@$(MAKE) --no-print-directory $(VENV)/.test
	@$(VENV)/bin/python -m compileall -q enforcer

test-inputs: $(CLIENTS)

# The published agents and MCP server that the tests run.
$(NPM_CLIENTS): tests/npm/package-lock.json | test-tools
	umask 022 && npm ci --prefix tests/npm --ignore-scripts --no-audit --no-fund

# One stamp for each extra in pyproject.toml.
$(VENV)/.%: pyproject.toml requirements.txt
	umask 022 && $(PYTHON) -m venv $(VENV) && \
		$(VENV)/bin/pip install -q --require-hashes -r requirements.txt && \
		$(VENV)/bin/pip install -q -e '.[demo,$*]'
	@touch $@
