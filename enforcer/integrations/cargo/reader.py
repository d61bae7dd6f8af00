"""A sparse index, and the crates at the address that its config.json gives as `dl`."""

import json
import re
from collections.abc import Sequence
from urllib.parse import unquote

from enforcer.authority.kinds.base import Malformed, unescape
from enforcer.authority.kinds.package import crate_name
from enforcer.authority.kinds.web import split_url
from enforcer.authority.operations import Effect
from enforcer.config.operations import OperationSchema
from enforcer.integrations.common.package_index import only_reads
from enforcer.integrations.common.path_index import ANY_PACKAGE, PathIndexReader
from enforcer.integrations.common.reader import HttpCall, unreadable
from enforcer.protocol.http import Reading, Unreadable

_CONFIG = "config.json"
_NAME = "[A-Za-z0-9_-]{1,64}"
_PREFIX = "[12]|3/[A-Za-z_]|[A-Za-z0-9_-]{2}/[A-Za-z0-9_-]{2}"
_MARKERS = {
    "crate": _NAME,
    "version": r"[0-9]{1,20}\.[0-9]{1,20}\.[0-9]{1,20}(?:[-+][A-Za-z0-9.+-]{1,128})?",
    "prefix": _PREFIX,
    "lowerprefix": _PREFIX,
    "sha256-checksum": "[0-9a-f]{64}",
}
_MARKER = re.compile(r"\{(" + "|".join(_MARKERS) + r")\}")
_MAX_TEMPLATE = 2048


class CargoReader(PathIndexReader):
    operation = "cargo.download"
    destination = "index"
    media_types = "text/plain"
    user_agents = "cargo"

    def __init__(self, schemas: Sequence[OperationSchema]) -> None:
        super().__init__(schemas)
        self._templates: dict[str, _Template | None] = {}  # by index

    def package_at(self, path: str) -> str | None:
        if path == _CONFIG:
            return ANY_PACKAGE
        directory, _, name = path.rpartition("/")
        return (
            crate_name(name) if re.fullmatch(_NAME, name) and directory == _prefix(name) else None
        )

    def is_needed_for(self, path: str, pattern: str) -> bool:
        return path == _CONFIG

    async def read(self, call: HttpCall) -> Reading | None:
        if reading := await super().read(call):
            return reading
        request = call.request
        is_cargo = call.header(b"user-agent").startswith("cargo")
        is_crate = is_cargo or request.path.endswith(("/download", ".crate"))
        if not is_crate or not only_reads(request):
            return None
        effects, problems = [], []
        for grant in call.granted.of(self.operation):
            index = grant.patterns["index"]
            try:
                if index not in self._templates:
                    granted = self._effect(index, unescape(grant.patterns["package"]))
                    self._templates[index] = await self._template_of(call, granted)
            except Unreadable as problem:
                problems.append(problem)  # another index may serve it
            template = self._templates.get(index)
            if template and (crate := template.crate_of(call)):
                effects.append(self._effect(index, crate))
        effects = [effect for effect in effects if self._may_lead_to(call, effect)]
        if problems and not effects:
            raise problems[0]
        return self._reading(call, call.granted.best(effects)) if effects else None

    async def _template_of(self, call: HttpCall, effect: Effect) -> "_Template | None":
        response = await self._look_up(call, effect, effect.fields["index"] + _CONFIG)
        if response.status != 200:
            cause = f"the index answers {response.status} for its {_CONFIG}"
            raise unreadable(cause, "try again later, or check the index's URL", "lookup-failed")
        try:
            return _Template(json.loads(response.body)["dl"])
        except (Malformed, ValueError, LookupError, TypeError, RecursionError):
            return None


class _Template:
    def __init__(self, text: str) -> None:
        if len(text) > _MAX_TEMPLATE:
            raise ValueError("too long")
        if not _MARKER.search(text):
            text += "/{crate}/{version}/download"
        *self._origin, path = split_url(text)
        pattern, seen = "", set()
        for position, part in enumerate(_MARKER.split(unquote(path))):
            group = part.replace("-", "_")
            if position % 2 == 0:
                pattern += re.escape(part)
            else:
                pattern += f"(?P={group})" if part in seen else f"(?P<{group}>{_MARKERS[part]})"
                seen.add(part)
        self._target = re.compile(pattern)

    def crate_of(self, call: HttpCall) -> str | None:
        request = call.request
        path = unquote(request.path)
        target = f"{path}?{unquote(request.query)}" if request.query else path
        found = self._target.fullmatch(target)
        if not found or "?" in path or self._origin != [request.scheme, request.host, request.port]:
            return None
        values = found.groupdict()
        if not (name := values.get("crate")):
            return ANY_PACKAGE
        prefixes = {"prefix": _prefix(name), "lowerprefix": _prefix(name).lower()}
        agree = all(values.get(key, prefix) == prefix for key, prefix in prefixes.items())
        return crate_name(name) if agree else None


def _prefix(name: str) -> str:
    """The index's directory for a crate."""
    return {1: "1", 2: "2", 3: f"3/{name[0]}"}.get(len(name), f"{name[:2]}/{name[2:4]}")
