"""Variables that a tool such as direnv has put into the user's shell, from a file.

One is passed in only if the run can read its value in that file anyway. Any other may be a secret.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from enforcer.authority.kinds.base import matches
from enforcer.config.files import peek, resolve_existing
from enforcer.paths import is_within
from enforcer.protocol.plan import View
from enforcer.protocol.view_paths import within_any
from enforcer.text import printable
from enforcer.user.lib.planning.shell_words import one_assignment_per_line

_MAX_BYTES = 256 * 1024
_MAX_NAMED = 12
_DIRECTORY = re.compile(r"\$PWD\b|\$\{PWD\}|\$\(pwd\)|\{\{ *config_root *\}\}")
_HOME = re.compile(r"^~(?=/)|\$HOME\b|\$\{HOME\}")


class Exporter(NamedTuple):
    file: str
    pattern: str  # its groups are a name and a value


def inherit(
    exporters: Iterable[Exporter],
    host: Mapping[str, str],
    present: Mapping[str, str],
    view: View,
    project: str | None,
    unneeded: Sequence[str],
) -> tuple[dict[str, str], list[str]]:
    """The variables to add to those `present`, and a notice of the rest, less the `unneeded`."""
    passed: dict[str, str] = {}
    missed: list[str] = []
    for file, pattern in exporters:
        if (resolved := resolve_existing(file)) is None:
            continue
        real = resolved.real
        is_shown = bool(project and is_within(real, project)) and not within_any(real, view.secrets)
        text = one_assignment_per_line(peek(real, _MAX_BYTES).removeprefix("\ufeff"))
        for name, value in dict(re.findall(pattern, text, re.MULTILINE)).items():
            if name in present or name not in host:
                continue
            if is_shown and host[name] in _readings(value, os.path.dirname(file), present["HOME"]):
                passed[name] = host[name]
            elif not any(matches(each, name) for each in unneeded):
                missed.append(name)
    names = [name for name in dict.fromkeys(missed) if name not in passed]
    return passed, [_notice(names)] if names else []


def _notice(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED} more" * (len(names) > _MAX_NAMED)
    return printable(
        f"the run does not get {', '.join(names[:_MAX_NAMED])}{more}; to pass one in, add "
        f"--env {names[0]}, or list it in a profile's environment.unneeded to stop this line"
    )


def _readings(value: str, directory: str, home: str) -> tuple[str, str]:
    """As it is written, and with the two paths that the run knows anyway filled in."""
    found = re.match(r""""([^"]*)"|'([^']*)'|[^\s;]*""", value)
    written = found[found.lastindex or 0] if found else ""
    return written, _DIRECTORY.sub(lambda _: directory, _HOME.sub(lambda _: home, written))
