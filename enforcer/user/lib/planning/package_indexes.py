"""Expands a selection such as `pypi.download pip` into the indexes of the user's client."""

import re
import shlex
import subprocess
from collections.abc import Callable, Mapping

from enforcer.authority.kinds.base import Malformed
from enforcer.errors import EnforcerError
from enforcer.integrations.registry import PACKAGE_CLIENTS
from enforcer.text import printable, quoted
from enforcer.user.lib.planning.user_system import System

_TWO_WORDS = re.compile(r"\s*(\S+)\s+(\S+)(\s.*)?", re.DOTALL)


def expand(
    text: str,
    environment: Mapping[str, str],
    project: str | None,
    may_grant: Callable[[str], bool] = lambda _: True,
) -> list[str]:
    """A selection for each index, the main one first. Any other selection is left as it is."""
    match = _TWO_WORDS.fullmatch(text)
    if not match or not (client := PACKAGE_CLIENTS.get((match[1], match[2]))):
        return [text]
    name, rest = client.name, match[3] or ""
    system = System(client.variables, environment, [project])
    try:
        indexes = dict.fromkeys(client.find_indexes(system))
    except EnforcerError as error:
        raise Malformed(f"selection {quoted(text)}: cannot ask {name}: {error}") from error
    except (OSError, ValueError, LookupError, TypeError, subprocess.SubprocessError) as error:
        cause = printable(str(error)) if isinstance(error, OSError) else "its settings are unclear"
        if isinstance(error, subprocess.CalledProcessError):
            cause = "it failed; it may not read the project, or where a run could write"
        raise Malformed(
            f"selection {quoted(text)}: cannot ask {name} for its index ({cause}); "
            f"write the index's URL in place of {quoted(name)}"
        ) from error
    texts = []
    for url, packages, is_optional in indexes:
        if url.lower().startswith(("https://", "http://")) and not (
            packages and "package=" in rest
        ):
            only = f" package={packages}" if packages else ""
            selection = f"{client.operation} {shlex.quote(_without_login(url))}{only}{rest}"
            if not is_optional or may_grant(selection):
                texts.append(selection)
    if not texts:
        raise Malformed(f"selection {quoted(text)}: {name} is set to no index on the network")
    return texts


def _without_login(url: str) -> str:
    return re.sub(r"//[^/]*@", "//", url, count=1)
