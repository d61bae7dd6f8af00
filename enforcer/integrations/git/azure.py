"""What Azure DevOps does differently from other git servers."""

from functools import partial
from urllib.parse import urlsplit

from enforcer.authority.denials import Denial
from enforcer.authority.kinds import azure_repos
from enforcer.integrations.common import refusals
from enforcer.integrations.common.reader import HttpCall
from enforcer.protocol.http import Reading, Request, Response, Rewrite

# With this, Azure answers a missing login with 401, and not with its sign-in page.
_NO_SIGN_IN_PAGE = (b"x-tfs-fedauthredirect", b"Suppress")
_SIGN_IN_PAGE, _FOUND = 203, 302


def is_host(host: str) -> bool:
    return azure_repos.is_site(host) or host in (azure_repos.SSH_HOST, azure_repos.OLD_SSH_HOST)


def translated(call: HttpCall) -> HttpCall:
    """git's rewriting of an SSH remote changes only its start, so the gateway does the rest."""
    request = call.request
    host, path = azure_repos.over_https(request.host, request.path[1:])
    headers = [each for each in request.headers if each[0] != _NO_SIGN_IN_PAGE[0]]
    changed = request._replace(host=host, path=f"/{path}", headers=[*headers, _NO_SIGN_IN_PAGE])
    return call._replace(request=changed)


def adapted(reading: Reading, request: Request) -> Reading:
    """`request` is the translated one."""
    sign_in = Rewrite((_SIGN_IN_PAGE, _FOUND), partial(_without_sign_in, request.host))
    return reading._replace(
        upstream=reading.upstream or request, rewrite=reading.rewrite or sign_in
    )


def _without_sign_in(host: str, answer: Response) -> Response:
    """git would say only that it is "unable to update url base", or that this is no repository."""
    location = dict(answer.headers).get(b"location", b"")
    if answer.status == _FOUND and not _leads_to_sign_in(location):
        return Response(_FOUND, [(b"location", location)], b"")
    cause = f"{host} wants a login, and this run has none that it accepts"
    remedy = f"the user can pass a personal access token with --credential {host}=env:VARIABLE"
    return refusals.as_text(Denial("no-credential", cause, remedy))


def _leads_to_sign_in(location: bytes) -> bool:
    try:
        return urlsplit(location).path.endswith(b"/_signin")
    except ValueError:
        return False
