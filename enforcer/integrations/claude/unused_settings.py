"""Warns of settings that would have Claude Code use another provider or account bare."""

import re

from enforcer.integrations.claude import settings
from enforcer.integrations.common.accounts import AgentHost

_SWITCH = "CLAUDE_CODE_USE_"
_SUPPORTED = ("BEDROCK", "VERTEX")
_UNSUPPORTED = ("FOUNDRY", "MANTLE", "ANTHROPIC_AWS")
_PROJECT_FILES = (".claude/settings.json", ".claude/settings.local.json")


def warn(host: AgentHost, choosing: str) -> None:
    """`choosing` is a regular expression for the keys and variables that choose the account."""
    for name in _UNSUPPORTED:
        if settings.is_on(host.variables.get(_SWITCH + name)):
            host.warn(
                f"{_SWITCH}{name} is not supported, so this run has no grant or key for that "
                "provider; the claude profile has Anthropic's API, Bedrock and Vertex AI"
            )
    own = {**host.variables, **host.settings}
    for file in _PROJECT_FILES:
        document = host.project_settings(file)
        given = document | (document["env"] if isinstance(document.get("env"), dict) else {})
        switches = (
            _SWITCH + name for name in (*_SUPPORTED, *_UNSUPPORTED) if _SWITCH + name in given
        )
        unused = [
            *(
                name
                for name in switches
                if settings.is_on(given[name]) != settings.is_on(own.get(name))
            ),
            *(
                name
                for name in given
                if re.fullmatch(choosing, name) and given[name] != own.get(name)
            ),
        ]
        if unused:
            host.warn(
                f"the project's {file} cannot choose a provider or an account; if you trust its "
                f"{', '.join(unused)}, set the same in your own ~/.claude/settings.json"
            )
