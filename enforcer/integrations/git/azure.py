"""What Azure DevOps does differently from other git servers."""

from enforcer.authority.kinds import azure_repos
from enforcer.integrations.common.reader import HttpCall

# With this, Azure answers a missing login with 401, and not with its sign-in page.
_NO_SIGN_IN_PAGE = (b"x-tfs-fedauthredirect", b"Suppress")


def is_host(host: str) -> bool:
    return azure_repos.is_site(host) or host in (azure_repos.SSH_HOST, azure_repos.OLD_SSH_HOST)


def translated(call: HttpCall) -> HttpCall:
    """git's rewriting of an SSH remote changes only its start, so the gateway does the rest."""
    request = call.request
    host, path = azure_repos.over_https(request.host, request.path[1:])
    headers = [each for each in request.headers if each[0] != _NO_SIGN_IN_PAGE[0]]
    changed = request._replace(host=host, path=f"/{path}", headers=[*headers, _NO_SIGN_IN_PAGE])
    return call._replace(request=changed)
