"""Plans which of an agent's files count as its settings, whose change in a run is reported."""

from collections.abc import Callable, Sequence

from enforcer.authority.kinds.base import escape
from enforcer.config.agents import Agent, Layer
from enforcer.protocol.plan import Watched


def watched(
    agent: Agent,
    layers: Sequence[Layer],
    home: str,
    directory: str,
    split: Callable[[str], list[str]],
) -> dict[str, Watched]:
    """By pattern, of which the last that matches counts. `split` takes a dotted key apart."""
    found, inside = {}, escape(directory)
    for name in (name.removesuffix("/") for name in agent.carry):
        found[escape(home) + name[1:] if name.startswith("~/") else f"{inside}/{name}"] = Watched()
    logins = [account.login.file for account in agent.accounts.values() if account.login]
    found |= {f"{inside}/{name}": Watched(keys=[]) for name in (*agent.volatile, *logins)}
    for name in (name for name in agent.files if not name.startswith("/")):
        files = [layer.files[name] for layer in layers if name in layer.files]
        lists = [file.watch for file in files if file.watch is not None]
        rules = Watched(
            keys=[split(key) for keys in lists for key in keys] if lists else None,
            volatile=[split(key) for file in files for key in file.volatile],
        )
        for pattern in (escape(name), *(file.variants for file in files if file.variants)):
            found[f"{inside}/{pattern}"] = rules
    return found
