"""An integration is its folder and one entry in the registry, and touches nothing else."""

import ast
import re
import subprocess
import sys

import pytest

from enforcer.integrations.registry import INTEGRATIONS
from tests.support.isolation import CHECKOUT

SOURCE = CHECKOUT / "enforcer"
FOLDERS = SOURCE / "integrations"
NAMES = [each.name for each in INTEGRATIONS]
# These are everyday words in a sandbox's source, so only imports of their folders are checked.
EVERYDAY_WORDS = {"git", "go", "http", "models", "rest"}
AGENT_EXCEPTIONS = {
    "inside/hooks/": "a hook starts for each tool call, and loading the registry would slow it",
    "integrations/models/request_effects.py": "headers that only describe the sender",
    "user/lib/guard/names.py": "instruction files, which are flagged whichever agent runs",
}
TOKENS = {"user/lib/planning/git_credentials.py": "how well-known tokens begin"}
RUNNERS = {"user/lib/planning/mcp_commands.py": "the commands that start MCP servers"}
CLOUDS = dict.fromkeys(("integrations/bedrock/", "integrations/vertex/"), "it serves those models")
PROVIDERS = {"integrations/claude/unused_settings.py": "a project may try to choose one"}
MAY_NAME = {
    "github": {
        **TOKENS,
        "authority/kinds/git.py": "in a selection, OWNER/NAME means github.com",
        "config/operations.py": "the profile keys `mutations`, `shapes` and `type` are GitHub's",
        "config/mcp.py": "`like` names a shipped description of GitHub's MCP server",
        "user/cli/journal.py": "an example in --help",
        "user/cli/compiler/": "the wording of `enforcer plan`'s prompt",
    },
    "pypi": TOKENS | RUNNERS | {"user/cli/compiler/": "the wording of `enforcer plan`'s prompt"},
    "npm": {
        **TOKENS,
        **RUNNERS,
        "user/cli/compiler/": "the wording of `enforcer plan`'s prompt",
        "user/lib/closing/active_hooks.py": "a git hook that starts it obeys package.json",
    },
    "cargo": {
        "config/tools.py": "an example in a message",
        "service/monitor/suggestions.py": "the name of its lock file",
        "user/lib/planning/toolchains.py": "its directory on PATH brings rustup's toolchains",
        "user/planner/trust_stores.py": "the variable that names its certificates",
    },
    "claude": AGENT_EXCEPTIONS | CLOUDS,
    "bedrock": PROVIDERS,
    "vertex": PROVIDERS,
    "codex": AGENT_EXCEPTIONS | {"user/lib/planning/toolchains.py": "a file that marks an install"},
    "gemini": AGENT_EXCEPTIONS,
}
MAY_IMPORT = {
    "claude": CLOUDS,
    "git": {"integrations/github/": "a forge's remotes are git's"},
    "http": {"integrations/router.py": "it is the reading of last resort"},
    "models": {"integrations/router.py": "it inspects whichever reading was chosen"},
}


@pytest.fixture(scope="module")
def modules():
    return {
        str(path.relative_to(SOURCE)): list(ast.walk(ast.parse(path.read_text())))
        for path in SOURCE.rglob("*.py")
    }


def outside(modules, name, exceptions):
    allowed = (f"integrations/{name}/", "integrations/registry.py", *exceptions.get(name, ()))
    return {path: nodes for path, nodes in modules.items() if not path.startswith(allowed)}


def imported(nodes):
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (f"{package}{alias.name}." for alias in node.names)


def words(nodes):
    """Names and strings, without docstrings."""
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if not (isinstance(node, ast.Constant) and node in docstrings):
            yield from (value for _, value in ast.iter_fields(node) if isinstance(value, str))


def test_every_folder_is_in_the_registry():
    folders = {path.parent.name for path in FOLDERS.glob("*/__init__.py")} - {"common"}
    assert sorted(NAMES) == sorted(folders)
    assert {each.operations for each in INTEGRATIONS} - {None} == {*FOLDERS.glob("*/operations*")}


@pytest.mark.parametrize("name", NAMES)
def test_only_the_registry_imports_an_integration(modules, name):
    def imports_it(nodes):
        return any(each.startswith(f"enforcer.integrations.{name}.") for each in imported(nodes))

    assert imports_it(modules["integrations/registry.py"])
    others = outside(modules, name, MAY_IMPORT)
    assert [path for path, nodes in others.items() if imports_it(nodes)] == []


@pytest.mark.parametrize("name", sorted(set(NAMES) - EVERYDAY_WORDS))
def test_no_other_code_names_an_integration(modules, name):
    # Not the names of files to protect or hide, such as `npmrc` or `.github/workflows`.
    mention = re.compile(rf"(?<![.a-z]){name}(?!rc)", re.IGNORECASE)

    def names_it(nodes):
        return any(map(mention.search, words(nodes)))

    assert names_it(modules[f"integrations/{name}/__init__.py"])
    others = outside(modules, name, MAY_NAME)
    assert [path for path, nodes in others.items() if names_it(nodes)] == []


@pytest.mark.parametrize(
    ("module", "has_readers"),
    [("api", False), ("user.cli.profile", False), ("integrations.router", True)],
)
def test_only_the_router_loads_readers_and_it_leaves_graphql_for_later(module, has_readers):
    script = f"import sys, enforcer.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert ("enforcer.integrations.pypi.reader" in loaded) == has_readers
    assert "graphql" not in loaded
