"""Says that a server refused the run's login, where git would ask for another or blame the URL."""

from functools import partial
from urllib.parse import urlsplit

from enforcer.authority.denials import Denial
from enforcer.integrations.common import refusals
from enforcer.protocol.http import Response, Rewrite

_UNAUTHORIZED = 401
_SIGN_IN_PAGE, _FOUND = 203, 302  # Azure DevOps's ways to say the same


def explaining(host: str, scope: str, *, has_sign_in_page: bool) -> Rewrite:
    """A 401 reaches this only if a credential was sent."""
    statuses = (_UNAUTHORIZED, _SIGN_IN_PAGE, _FOUND) if has_sign_in_page else (_UNAUTHORIZED,)
    return Rewrite(statuses, partial(_explained, host, scope))


def _explained(host: str, scope: str, answer: Response) -> Response:
    location = dict(answer.headers).get(b"location", b"")
    if answer.status == _FOUND and not _leads_to_sign_in(location):
        return Response(_FOUND, [(b"location", location)], b"")
    cause = f"{host} wants a login, and this run has none that it accepts"
    remedy = f"the user can give a valid token with --credential {scope}=env:VARIABLE"
    return refusals.as_text(Denial("no-credential", cause, remedy))


def _leads_to_sign_in(location: bytes) -> bool:
    try:
        return urlsplit(location).path.endswith(b"/_signin")
    except ValueError:
        return False
