"""Azure DevOps's addresses for a git repository.

    dev.azure.com/ORG/PROJECT/_git/NAME         ssh.dev.azure.com:v3/ORG/PROJECT/NAME
    ORG.visualstudio.com/PROJECT/_git/NAME      vs-ssh.visualstudio.com:v3/ORG/PROJECT/NAME

The two rows stay apart, since each host has its own credential.
"""

import re
from collections.abc import Iterable

HOST, SSH_HOST, OLD_SSH_HOST = "dev.azure.com", "ssh.dev.azure.com", "vs-ssh.visualstudio.com"
_OLD_HOST = re.compile(r"(?!(?:vs-ssh|www|code|marketplace)\.)([a-z0-9-]+)\.visualstudio\.com")


def is_site(site: str) -> bool:
    return site == HOST or bool(_OLD_HOST.fullmatch(site))


def ssh_login(site: str) -> tuple[str, str] | None:
    """The user and the host in the site's SSH addresses."""
    if old := _OLD_HOST.fullmatch(site):
        return old[1], OLD_SSH_HOST
    return ("git", SSH_HOST) if site == HOST else None


def ssh_hosts(sites: Iterable[str]) -> list[str]:
    """Git's rewritten SSH addresses reach the gateway under these names."""
    return [login[1] for login in map(ssh_login, sites) if login]


def over_https(site: str, path: str) -> tuple[str, str]:
    """Where an SSH address is served over HTTPS. Any other address is returned as it is."""
    version, *names = path.split("/")
    if site not in (SSH_HOST, OLD_SSH_HOST) or version != "v3" or not names:
        return site, path
    if len(names) > 2:
        names.insert(2, "_git")
    if site == SSH_HOST:
        return HOST, "/".join(names)
    own = f"{names[0].lower()}.visualstudio.com"
    return (own, "/".join(names[1:])) if is_site(own) and names[1:] else (site, path)


def canonical(site: str, path: str) -> str:
    """`path` is decoded. Azure ignores letter case, and no project can be `DefaultCollection`."""
    # Not the Kelvin sign and its like, which a server may tell from the letter.
    path = "".join(each.lower() if each.lower().upper() == each else each for each in path)
    return path if site == HOST else re.sub("^(?:defaultcollection/)+", "", path)
