"""Keeps out of a REST answer what belongs to the user's account or to another repository."""

import json
import re
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from enforcer.authority.denials import Denial
from enforcer.integrations.common import refusals
from enforcer.integrations.github.site import get_nested
from enforcer.protocol.http import Response, Rewrite

WITHHELD = "enforcer_withheld"  # lists the keys that were taken out of an object
# These can hold whole issues or pull requests of other repositories.
LINKING_PATH = re.compile(
    r"/issues/[^/]+/(?:sub_issues|parent|relates_to|dependencies/[^/]+)|/commits/.+/pulls/?"
)
_PUBLIC_PROFILE = """
    login id node_id name type user_view_type site_admin company blog location bio hireable
    twitter_username public_repos public_gists followers following created_at updated_at
    url html_url avatar_url gravatar_id followers_url following_url gists_url starred_url
    subscriptions_url organizations_url repos_url events_url received_events_url
""".split()  # noqa: SIM905
_NAMES = ("id", "node_id", "number", "title", "state", "url", "html_url", "repository_url")
_API_URL = re.compile(r"https://[^/]+(?:/api/v3)?/repos/([^/]+/[^/]+)(?:/.*)?")
_KEPT_HEADERS = (b"content-type", b"date", b"link", b"x-")


def public_profile() -> Rewrite:
    return _of_json(partial(_only, _PUBLIC_PROFILE))


def names_of_foreign(path: str) -> Rewrite:
    """Cuts each item that is not of the repository OWNER/NAME down to its name."""

    def cut(item: Any) -> Any:
        return item if _repository_of(item) == path.lower() else _only(_NAMES, item)

    return _of_json(lambda answer: [*map(cut, answer)] if isinstance(answer, list) else cut(answer))


def found_within(paths: Collection[str]) -> Rewrite:
    """Holds back all of a search's answer if GitHub read the query more widely than we did."""

    def check(answer: Any) -> Any:
        if not {*map(_repository_of, answer.get("items", ()))} <= {*map(str.lower, paths)}:
            raise ValueError
        return answer

    return _of_json(check)


def _repository_of(item: Any) -> str | None:
    if isinstance(name := get_nested(item, "repository", "full_name"), str):
        return name.lower()
    url = get_nested(item, "repository_url") or get_nested(item, "url")
    return named[1].lower() if (named := _API_URL.fullmatch(str(url))) else None


def _only(keys: Collection[str], item: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in item.items() if key in keys}
    return {**kept, WITHHELD: sorted(item.keys() - kept)}


def _of_json(change: Callable[[Any], Any]) -> Rewrite:
    def apply(answer: Response) -> Response:
        try:
            body = json.dumps(change(json.loads(answer.body)), separators=(",", ":")).encode()
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            cause = "GitHub's answer cannot be read, or reaches beyond the granted repository"
            return refusals.as_json(Denial("upstream-failed", cause, "send a plainer request"))
        headers = [header for header in answer.headers if header[0].startswith(_KEPT_HEADERS)]
        return Response(answer.status, headers, body)

    return Rewrite(range(200, 300), apply)
