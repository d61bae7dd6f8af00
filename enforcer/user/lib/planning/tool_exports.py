"""Variables that a tool such as direnv has put into the user's shell, from a file.

One is passed in only if the run can read its value in that file anyway. Any other may be a secret.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from enforcer.config.files import peek, resolve_existing
from enforcer.paths import is_within
from enforcer.protocol.plan import View
from enforcer.protocol.view_paths import within_any
from enforcer.text import printable

_MAX_BYTES = 256 * 1024
_MAX_NAMED = 5


class Exporter(NamedTuple):
    tool: str
    file: str
    pattern: str  # its groups are a name and a value


def inherit(
    exporters: Iterable[Exporter],
    host: Mapping[str, str],
    present: Mapping[str, str],
    view: View,
    project: str | None,
) -> tuple[dict[str, str], list[str]]:
    """The variables to add to those `present`, and notices that name the rest."""
    passed: dict[str, str] = {}
    missed: dict[str, str] = {}
    for tool, file, pattern in exporters:
        if (resolved := resolve_existing(file)) is None:
            continue
        real = resolved.real
        is_shown = bool(project and is_within(real, project)) and not within_any(real, view.secrets)
        text = peek(real, _MAX_BYTES).removeprefix("\ufeff")
        for name, value in dict(re.findall(pattern, text, re.MULTILINE)).items():
            if name in present or name not in host:
                continue
            if is_shown and host[name] == _unquoted(value):
                passed[name] = host[name]
            else:
                missed[name] = tool
    notices = []
    for tool in dict.fromkeys(missed.values()):
        if names := [name for name in missed if missed[name] == tool and name not in passed]:
            more = f" and {len(names) - _MAX_NAMED} more" * (len(names) > _MAX_NAMED)
            listed = ", ".join(names[:_MAX_NAMED]) + more
            remedy = f"to pass one in, add --env {names[0]}"
            notices.append(printable(f"{tool}: the run does not get {listed}; {remedy}"))
    return passed, notices


def _unquoted(value: str) -> str:
    found = re.match(r""""([^"]*)"|'([^']*)'|[^\s;]*""", value)
    return found[found.lastindex or 0] if found else ""
