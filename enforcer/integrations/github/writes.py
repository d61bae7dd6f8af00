"""Reads a REST request that changes something in one repository."""

import posixpath
import re
from collections.abc import Sequence
from functools import partial
from typing import Any
from urllib.parse import unquote

from enforcer.authority.denials import allowed_by
from enforcer.authority.operations import Effect
from enforcer.config.operations import SUBJECT_FIELDS
from enforcer.integrations.common.json_body import json_object
from enforcer.integrations.common.patterns import Route, capture, to_effect
from enforcer.integrations.common.reader import undescribed, unreadable
from enforcer.integrations.github import nodes
from enforcer.integrations.github.choosing import Given, Part, cheapest, split
from enforcer.integrations.github.item_types import of_its_type
from enforcer.integrations.github.site import LOOKUP, MAX_BODY, Site, canonical, get_nested
from enforcer.protocol.http import Ungranted, Unreadable

_BRANCH = re.compile(r"/git/refs/heads(?:/|%2[Ff])(.*)")
_ASSET_URL = re.compile(r"https://[^/]+/[^/]+/[^/]+/releases/download/(.+)/[^/]+")


async def read(site: Site, routes: Sequence[Route], repository: str, path: str) -> list[Effect]:
    """`path` is what follows the repository's name."""
    call = site.call
    if branch := _BRANCH.fullmatch(path):  # clients send each of a ref's slashes either way
        path = "/git/refs/heads/" + branch[1].replace("/", "%2F")
    matches = [
        (route, {**found, route.schema.fields[0].name: repository})
        for route in routes
        if (found := route.match_path(call, path)) is not None
    ]
    repository = canonical(repository)
    matches = await of_its_type(site, repository, matches)
    readings, problems = [], []
    for route, found in matches:
        try:
            readings.append(await _whole(site, route, found, repository, path))
        except Unreadable as problem:
            problems.append(problem)
    parts = [
        Part(frozenset(route.request.document or ()), partial(_share, route, found))
        for route, found in matches
        if route.request.partial and not call.request.query
    ]
    if parts and (shares := split(parts, await json_object(call, MAX_BODY))):
        readings.append(shares)
    if not readings:
        problems.append(undescribed(f"no GitHub operation describes {call.summary}"))
        raise problems[0]
    return await nodes.with_merges(site, cheapest(call.granted, readings))


def _share(route: Route, found: dict[str, Any], given: Given) -> list[Effect]:
    fields = capture(route.schema.name, route.request.document or {}, given)
    return [to_effect(route.schema, found | fields)]


async def _whole(
    site: Site, route: Route, found: dict[str, Any], repository: str, path: str
) -> list[Effect]:
    subject = route.request.subject
    if subject is None:
        return [await route.effect(site.call, found, MAX_BODY)]
    field = SUBJECT_FIELDS.get(subject)
    if not site.is_granted(LOOKUP, repository):
        wanted = f"{route.schema.name} {repository}"
        denial = allowed_by(wanted, "not-granted", "you have allowed nothing in that repository")
        raise Ungranted(denial, Effect(LOOKUP, {"repository": repository}), wanted)
    answer = await site.get(repository, re.sub("/(assets|dispatches)$", "", path))
    if field is None:
        await nodes.require_own(site, get_nested(answer, "node_id"))
        return [await route.effect(site.call, found, MAX_BODY)]
    name = _name_in(subject, answer)
    effect = await route.effect(site.call, found | {field: name}, MAX_BODY)
    if effect.fields[field] == name:
        return [effect]
    # The body gives a release another tag, so the change touches both.
    return [effect._replace(fields={**effect.fields, field: name}), effect]


def _name_in(subject: str, answer: Any) -> str:
    key = {"workflow": "path", "release": "tag_name", "asset": "browser_download_url"}[subject]
    name = get_nested(answer, key)
    if isinstance(name, str) and subject == "workflow":
        name = posixpath.basename(name)
    elif isinstance(name, str) and subject == "asset":
        name = (url := _ASSET_URL.fullmatch(name)) and unquote(url[1])
    if not isinstance(name, str):
        cause = f"GitHub did not say which {subject} that is"
        raise unreadable(cause, "check that it exists, and try again", "lookup-failed")
    return name
