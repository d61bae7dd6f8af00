# The targets that run enforcer need root: `sudo make demo`, `sudo make test`, `sudo make bench`.

# The system's interpreter, which every user can run.
PYTHON ?= /usr/bin/python3
VENV ?= .venv
BASE_PACKAGES = python3-venv libseccomp2 git gh iproute2
PACKAGES = $(BASE_PACKAGES) acl attr build-essential busybox-static chromium curl \
	default-jdk-headless patch perl rsync tmux vim
INSTALL = DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends

define ensure_packages
	@[ "$$(dpkg-query -W -f='$${Status}\n' $(1) 2>&1 | grep -vc 'ok installed')" = 0 ] || \
		{ apt-get update -qq && $(INSTALL) $(1); }
endef

.PHONY: demo test check bench test-tools

demo:
	$(call ensure_packages,$(BASE_PACKAGES))
	@$(MAKE) --no-print-directory $(VENV)/.demo
	$(VENV)/bin/python -m demo

test: check
	$(VENV)/bin/pytest -q -n 3

check: test-tools
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy

bench: test-tools
	$(call ensure_packages,bubblewrap)
	$(VENV)/bin/python -m bench

test-tools:
	$(call ensure_packages,$(PACKAGES))
	@command -v npm >/dev/null || { apt-get update -qq && $(INSTALL) nodejs npm; }
	@$(MAKE) --no-print-directory $(VENV)/.test

# One stamp for each extra in pyproject.toml.
$(VENV)/.%: pyproject.toml
	umask 022 && $(PYTHON) -m venv $(VENV) && $(VENV)/bin/pip install -q -e '.[demo,$*]'
	@touch $@
