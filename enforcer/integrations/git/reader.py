"""git's smart HTTP protocol. A push names its refs in packet lines at the start of the body."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from enforcer.authority.denials import Denial
from enforcer.authority.kinds import KINDS, azure_repos
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.kinds.git import short_ref, site_of, split_refs
from enforcer.authority.operations import Effect
from enforcer.authority.selections import NOWHERE
from enforcer.config.operations import OperationSchema
from enforcer.integrations.common import refusals
from enforcer.integrations.common.reader import GrantIndex, HttpCall, Reader, unreadable
from enforcer.integrations.git import azure, lfs, logins
from enforcer.protocol.http import Reading, Response, Unreadable

FETCH, PUSH, DELETE, LOOKUP = "git.fetch", "git.push", "git.delete", "git.lookup"
MAX_COMMAND_BYTES = 128 << 10
MAX_REFS = 500
_FLUSH = b"0000"
_PATH = re.compile(r"/(.+)/(info/refs|git-upload-pack|git-receive-pack|info/lfs/(.+))")
_OID = "(?:[0-9a-f]{40}|[0-9a-f]{64})"
_SHALLOW = re.compile(f"shallow {_OID}\n?")
_COMMAND = re.compile(rf"{_OID} ({_OID}) (refs/[^\0-\x20\x7f~^:?*\[\\]{{1,250}})(?:\0(.*))?\n?")


class _Push(NamedTuple):
    commands: list[tuple[str, str]]  # operation and full ref
    capabilities: set[str]


class GitReader(Reader):
    def __init__(self, schemas: Sequence[OperationSchema]) -> None:
        self._lfs = lfs.Lfs()

    def scheme(self, host: str, port: int, granted: GrantIndex) -> str | None:
        sites = {site_of(remote) for remote in granted.destinations(LOOKUP)}
        sites.update(azure_repos.ssh_hosts(sites))
        return "https" if (host if port == 443 else f"{host}:{port}") in sites else None

    def ungranted_scheme(self, host: str, port: int, granted: GrantIndex) -> str | None:
        return "https" if port == 443 and azure.is_host(host) else None

    async def read(self, call: HttpCall) -> Reading | None:
        if is_azure := azure.is_host(call.site):
            call = azure.translated(call)
        if not (reading := await self._read(call)):
            return None
        if is_azure and not reading.upstream:
            reading = reading._replace(upstream=call.request)
        if reading.rewrite:
            return reading
        scope = call.scope_of(call.site)
        return reading._replace(
            rewrite=logins.explaining(call.site, scope, has_sign_in_page=is_azure)
        )

    async def _read(self, call: HttpCall) -> Reading | None:
        request = call.request
        match = not request.websocket and _PATH.fullmatch(request.path)
        if not match or "*" in match[1] or request.scheme != "https":
            return None
        try:
            remote = KINDS["remote"].pattern(f"https://{call.site}/{match[1]}", NOWHERE)
        except Malformed:
            return None
        if site_of(remote) != call.site:  # the request would go to another host than the grant's
            return None
        scope = call.scope_of(call.site)
        if match[3]:
            repository = lfs.Repository(remote, scope, call.url.removesuffix(match[3]))
            return await self._lfs.read(call, repository, match[3])
        lookup, fetch = (Effect(name, {"repository": remote}) for name in (LOOKUP, FETCH))
        # Listing refs is free under a fetch grant, so that a clone spends one use.
        listing = lookup if call.granted.covering(fetch) else fetch
        match request.method, match[2], request.query:
            case "GET", "info/refs", "service=git-upload-pack":
                return Reading([listing], scope, refusals.as_text)
            case "GET", "info/refs", "service=git-receive-pack":
                # This precedes a push and names no ref yet, so a refusal suggests the push grant.
                return Reading([lookup], scope, refusals.as_text, leads_to=f"{PUSH} {remote}")
            case "POST", "git-upload-pack", "":
                lists = await call.body.start(19) == b"0014command=ls-refs"
                return Reading([listing if lists else fetch], scope, _fetch_error)
            case "POST", "git-receive-pack", "":
                return await _read_push(call, remote, scope)
        return None


async def _read_push(call: HttpCall, remote: str, scope: str) -> Reading:
    if call.header(b"content-encoding"):
        raise unreadable("the push is compressed", "send it without Content-Encoding")
    start = await call.body.start(MAX_COMMAND_BYTES)
    if start == _FLUSH:
        # git's probe before a large push. It names no ref and carries nothing.
        return Reading([Effect(LOOKUP, {"repository": remote})], scope, refusals.as_text)
    push = _parse(start)
    if "push-options" in push.capabilities:
        cause = "push options can make a server do more than update refs"
        denial = Denial("unknown-effect", cause, "push without -o")
        raise Unreadable(denial, _rejection(push, denial, None))
    effects = [
        effect
        for operation in (PUSH, DELETE)
        for effect in _effects(operation, remote, push, call.granted)
    ]
    return Reading(effects, scope, lambda denial, index: _rejection(push, denial, effects[index]))


def _parse(start: bytes) -> _Push:
    push = _Push([], set())
    for line in _packets(start):
        if command := _COMMAND.fullmatch(line):
            new, ref, capabilities = command.groups("")
            if not ref.isprintable() or ".." in ref or ref.endswith("/"):
                raise unreadable("the push names a ref that is not valid", "rename the ref")
            push.commands.append((PUSH if new.strip("0") else DELETE, ref))
            push.capabilities.update(word.partition("=")[0] for word in capabilities.split())
        elif not _SHALLOW.fullmatch(line):
            raise unreadable("the push holds a line that is no ref update", "push without --signed")
    if not 0 < len(push.commands) <= MAX_REFS:
        raise unreadable(f"a push must name from 1 to {MAX_REFS} refs", "push in several steps")
    return push


def _packets(start: bytes) -> Iterator[str]:
    offset = 0
    while (header := start[offset : offset + 4]) != _FLUSH:
        length = int(header, 16) if re.fullmatch(rb"[0-9a-f]{4}", header) else 0
        if length <= 4 or offset + length > len(start):
            cause = f"the push's list of refs is broken, or over {MAX_COMMAND_BYTES >> 10} KiB"
            raise unreadable(cause, "push with git, in several steps")
        yield start[offset + 4 : offset + length].decode(errors="surrogateescape")
        offset += length


def _effects(operation: str, remote: str, push: _Push, granted: GrantIndex) -> list[Effect]:
    """One push is one use of each grant that it needs, however many refs that grant covers."""

    def effect(refs: list[str]) -> Effect:
        return Effect(operation, {"repository": remote, "ref": ",".join(refs)})

    refs = sorted({_as_field_value(ref) for each, ref in push.commands if each == operation})
    if refs and granted.covering(effect(refs)):
        return [effect(refs)]
    groups: dict[tuple[str, ...], list[str]] = {}
    for ref in refs:
        groups.setdefault(tuple(g.id for g in granted.covering(effect([ref]))), []).append(ref)
    return [effect(group) for group in groups.values()]


def _as_field_value(ref: str) -> str:
    return short_ref(ref).replace(",", "\\,")


def _rejection(push: _Push, denial: Denial, denied: Effect | None) -> Response:
    """git hides the body of a 403 here, and then says "Everything up-to-date"."""
    denied_refs = set(split_refs(denied.fields["ref"])) if denied else set()
    report = _packet("unpack ok\n")
    for _, ref in push.commands:
        is_allowed = denied and _as_field_value(ref) not in denied_refs
        reason = "not sent, since another ref was refused" if is_allowed else "refused by enforcer"
        report += _packet(f"ng {ref} {reason}\n")
    report += _FLUSH
    if push.capabilities & {"side-band", "side-band-64k"}:
        message = f"{refusals.message_of(denial)}\n".encode()
        report = _band(b"\2", message) + _band(b"\1", report) + _FLUSH
    elif not push.capabilities & {"report-status", "report-status-v2"}:
        return refusals.as_text(denial)
    return refusals.respond(200, "application/x-git-receive-pack-result", report, denial)


def _fetch_error(denial: Denial, index: int) -> Response:
    body = _packet(f"ERR {refusals.message_of(denial)[:4000]}")
    return refusals.respond(200, "application/x-git-upload-pack-result", body, denial)


def _band(band: bytes, content: bytes) -> bytes:
    return b"".join(_packet(band + content[at : at + 995]) for at in range(0, len(content), 995))


def _packet(content: str | bytes) -> bytes:
    payload = content.encode() if isinstance(content, str) else content
    return b"%04x%b" % (len(payload) + 4, payload)
