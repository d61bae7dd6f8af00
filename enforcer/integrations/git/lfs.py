"""Git LFS. Its batch API answers with an address, and often a token, for each transfer.

Those stay in the gateway. The client gets a handle below the repository's own URL in their place.
"""

import json
import os
import re
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urldefrag, urljoin

from enforcer.authority.denials import Denial
from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed
from enforcer.authority.kinds.web import join_url, split_url
from enforcer.authority.operations import Effect
from enforcer.authority.selections import NOWHERE
from enforcer.integrations.common import refusals
from enforcer.integrations.common.json_body import json_object
from enforcer.integrations.common.reader import HttpCall, undescribed, unreadable
from enforcer.ip_addresses import literal
from enforcer.protocol.http import Headers, Reading, Request, Response, Rewrite, Unreadable
from enforcer.text import quoted

DOWNLOAD, UPLOAD, LOCK = "git.lfs.download", "git.lfs.upload", "git.lfs.lock"
MAX_BODY_BYTES = 1 << 20
MAX_HANDLES = 10_000  # a client asks for a hundred objects at a time
MAX_REDIRECTS = 5
_MEDIA_TYPE = b"application/vnd.git-lfs+json"
# Servers written in Go take a key in any letter case, so no other key may pass.
_BATCH_KEYS = frozenset({"operation", "objects", "transfers", "ref", "hash_algo"})
_LOCK_KEYS = frozenset({"path", "ref", "force"})
_LOCKING = re.compile(r"|[\w-]{1,100}/unlock")
_OID = re.compile("[0-9a-f]{64}")
_ACTIONS = {DOWNLOAD: {"download": "GET"}, UPLOAD: {"upload": "PUT", "verify": "POST"}}
_CLIENT_HEADERS = {
    b"range": re.compile(rb"bytes=[0-9]{1,20}-[0-9]{0,20}"),
    b"content-type": re.compile(rb"[\w.+-]{1,40}/[\w.+-]{1,60}(; ?charset=[\w-]{1,20})?"),
    b"accept": re.compile(re.escape(_MEDIA_TYPE)),
}
_FRAMING = (b"host", b"content-length", b"transfer-encoding", b"connection", b"expect", b"upgrade")
_HEADER = re.compile(r"[\w-]+\n([!-~]([ -~]*[!-~])?)?", re.ASCII)
_HREF = re.compile(r"https://[!-~]{1,8000}")
_REDIRECTS = (301, 302, 303, 307, 308)


class Repository(NamedTuple):
    remote: str
    scope: str  # of its credential
    url: str  # of its LFS API, with a final slash


class _Transfer(NamedTuple):
    repository: Repository
    operation: str
    request: Request
    described: dict[str, Any]  # the object's `oid` and `size`
    redirects: int = 0


class Lfs:
    def __init__(self) -> None:
        self._transfers: dict[str, _Transfer] = {}

    async def read(self, call: HttpCall, repository: Repository, path: str) -> Reading:
        """`path` is relative to the API. Raises Unreadable."""
        try:
            match call.request.method, path.partition("/"):
                case "POST", ("objects", "/", "batch") if not call.request.query:
                    return await self._read_batch(call, repository)
                case ("GET", ("locks", "", "")) | ("POST", ("locks", "/", "verify")):
                    return _read_lock_list(call, repository)
                case "POST", ("locks", _, rest) if (
                    _LOCKING.fullmatch(rest) and not call.request.query
                ):
                    return await _read_locking(call, repository)
                case _, ("enforcer", "/", handle):
                    return await self._read_transfer(call, handle)
            raise undescribed(f"{call.summary} is no LFS transfer, and is not about locks")
        except Unreadable as problem:
            raise Unreadable(problem.denial, refusals.as_json(problem.denial)) from None

    async def _read_batch(self, call: HttpCall, repository: Repository) -> Reading:
        batch, remote = await json_object(call, MAX_BODY_BYTES), repository.remote
        if not batch.keys() <= _BATCH_KEYS or batch.get("operation") not in ("download", "upload"):
            raise unreadable("the LFS batch is not a plain download or upload", "use git-lfs")
        objects = batch.get("objects", [])
        if not isinstance(objects, list) or not all(map(_is_plain_object, objects)):
            raise unreadable("an LFS object is more than a SHA-256 and a size", "use git-lfs")
        operation, needs = DOWNLOAD, None
        if batch["operation"] == "upload":
            operation, needs = (
                UPLOAD,
                Effect("git.push", {"repository": remote, "ref": _ref(batch)}),
            )
        return Reading(
            [Effect(operation, {"repository": remote})],
            repository.scope,
            refusals.as_json,
            leads_to=f"{'git.push' if needs else 'git.fetch'} {remote}",
            needs=needs,
            rewrite=Rewrite(range(200, 300), partial(self._with_handles, repository, operation)),
        )

    async def _read_transfer(self, call: HttpCall, handle: str) -> Reading:
        transfer = self._transfers.get(handle)
        if transfer is None or transfer.request.method != call.request.method:
            raise unreadable("the LFS server has not offered this transfer", "ask it again")
        repository, request = transfer.repository, transfer.request
        is_verify = request.method == "POST"
        if is_verify and await json_object(call, MAX_BODY_BYTES) != transfer.described:
            raise unreadable("this is not the LFS object that was offered", "use git-lfs")
        given = dict(request.headers)
        added = [
            (name, value)
            for name, value in call.request.headers
            if name not in given and name in _CLIENT_HEADERS
            if _CLIENT_HEADERS[name].fullmatch(value)
        ]
        added += [(b"user-agent", b"git-lfs")] * (b"user-agent" not in given)
        logs_in = _origin(request) == split_url(repository.url)[:3]
        return Reading(
            [Effect(transfer.operation, {"repository": repository.remote})],
            repository.scope if logs_in and b"authorization" not in given else None,
            refusals.as_json,
            is_download=transfer.operation == DOWNLOAD,
            upstream=request._replace(headers=[*request.headers, *added]),
            rewrite=Rewrite(range(300, 1000), partial(self._without_address, transfer)),
        )

    def _with_handles(self, repository: Repository, operation: str, answer: Response) -> Response:
        try:
            batch = json.loads(answer.body)
            if (batch.get("transfer") or "basic") != "basic":
                raise Malformed("it chose a custom transfer adapter")
            objects = [self._object(repository, operation, each) for each in batch["objects"]]
        except Malformed as error:
            return _failure(f"the LFS server's answer cannot be used: {error}")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return _failure("the LFS server's answer is not that of the batch API")
        document = {"transfer": "basic", "objects": objects}
        document |= {"hash_algo": batch["hash_algo"]} if "hash_algo" in batch else {}
        return Response(200, [(b"content-type", _MEDIA_TYPE)], json.dumps(document).encode())

    def _object(
        self, repository: Repository, operation: str, listed: dict[str, Any]
    ) -> dict[str, Any]:
        described = {"oid": listed["oid"], "size": listed.get("size", 0)}
        if listed.get("error"):
            return {**described, "error": listed["error"]}
        offered, actions = listed.get("actions") or listed.get("_links") or {}, {}
        for name, method in _ACTIONS[operation].items():
            if action := offered.get(name):
                headers = _headers(action.get("header") or {})
                request = _request(repository, method, action["href"], headers)
                href = self._handle_for(_Transfer(repository, operation, request, described))
                expiry = {key: action[key] for key in ("expires_in", "expires_at") if key in action}
                actions[name] = {"href": href, **expiry}
        return {**described, "authenticated": True, **({"actions": actions} if actions else {})}

    def _without_address(self, transfer: _Transfer, answer: Response) -> Response:
        """A redirect gets a handle too. An error's text may quote the signed address."""
        request, headers = transfer.request, dict(answer.headers)
        if answer.status not in _REDIRECTS:
            text = json.dumps({"message": f"{request.host} answered {answer.status}"}).encode()
            kept = [(name, headers[name]) for name in (b"retry-after",) if name in headers]
            return Response(answer.status, [(b"content-type", _MEDIA_TYPE), *kept], text)
        try:
            if transfer.redirects == MAX_REDIRECTS:
                raise Malformed("it redirects too often")
            here = join_url(*_origin(request), request.path)
            href = urljoin(here, headers.get(b"location", b"").decode("latin-1"))
            following = _request(transfer.repository, request.method, href, request.headers)
            # There the request would carry the user's login, to a path of the other host's choice.
            if _origin(request) != _origin(following) == split_url(transfer.repository.url)[:3]:
                raise Malformed("it leads back to the repository's host")
        except (Malformed, ValueError) as error:
            why = error if isinstance(error, Malformed) else "its address is malformed"
            return _failure(f"the redirect from {request.host} cannot be followed: {why}")
        if _origin(following) != _origin(request):
            following = following._replace(headers=[])
        moved = transfer._replace(request=following, redirects=transfer.redirects + 1)
        return Response(307, [(b"location", self._handle_for(moved).encode())], b"")

    def _handle_for(self, transfer: _Transfer) -> str:
        self._transfers[handle := os.urandom(16).hex()] = transfer
        if len(self._transfers) > MAX_HANDLES:
            del self._transfers[next(iter(self._transfers))]
        return f"{transfer.repository.url}enforcer/{handle}"


def _read_lock_list(call: HttpCall, repository: Repository) -> Reading:
    """A push first asks whether others have locked its files."""
    leads_to = f"{'git.push' if call.request.method == 'POST' else 'git.fetch'} {repository.remote}"
    effect = Effect("git.lookup", {"repository": repository.remote})
    return Reading([effect], repository.scope, refusals.as_json, leads_to=leads_to)


async def _read_locking(call: HttpCall, repository: Repository) -> Reading:
    asked = await json_object(call, MAX_BODY_BYTES)
    if not asked.keys() <= _LOCK_KEYS:
        raise unreadable("the LFS request is more than a lock's path and ref", "use git-lfs")
    if asked.get("force", False) is not False:
        raise unreadable("a forced unlock can break another person's lock", "leave out --force")
    effect = Effect(LOCK, {"repository": repository.remote})
    return Reading([effect], repository.scope, refusals.as_json)


def _is_plain_object(listed: object) -> bool:
    """GitLab answers with the object that it was sent, and puts both values into an address."""
    match listed:
        case {"oid": str(oid), "size": int(), **others}:
            return not others and bool(_OID.fullmatch(oid))
    return False


def _ref(batch: Mapping[str, Any]) -> str:
    name = ref.get("name") if isinstance(ref := batch.get("ref"), dict) else None
    try:
        if isinstance(name, str) and name.isprintable() and len(name) < 256:
            return KINDS["refs"].returned(name, NOWHERE)
    except Malformed:
        pass
    raise unreadable("the LFS upload names no valid ref", "push a branch or a tag")


def _headers(listed: Mapping[str, str]) -> Headers:
    if not all(_HEADER.fullmatch(f"{name}\n{value}") for name, value in listed.items()):
        raise Malformed("it lists a malformed header")
    pairs = [(name.lower().encode(), value.encode()) for name, value in listed.items()]
    return [pair for pair in pairs if pair[0] not in _FRAMING]


def _request(repository: Repository, method: str, href: str, headers: Headers) -> Request:
    """No error quotes the address, which may be signed."""
    if not _HREF.fullmatch(href):
        raise Malformed("it gives an address that is not https")
    url, _, query = urldefrag(href).url.partition("?")
    authority, _, path = url.removeprefix("https://").partition("/")
    try:
        scheme, host, port, _ = split_url(f"https://{authority}/")
    except Malformed:
        raise Malformed("it gives a malformed host") from None
    # The gateway trusts a literal address as the user's choice, so a server may not supply one.
    own = split_url(repository.url)[:3]
    named_by = None if (scheme, host, port) == own else own[1]
    if named_by and (literal(host) or host == "localhost"):
        raise Malformed(f"it gives {quoted(host)}, which is not a public name")
    return Request(scheme, host, port, method, f"/{path}", query, headers, named_by=named_by)


def _origin(request: Request) -> tuple[str, str, int]:
    return request.scheme, request.host, request.port


def _failure(cause: str) -> Response:
    return refusals.as_json(Denial("upstream-failed", cause, "transfer these outside enforcer"))
