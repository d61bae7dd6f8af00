"""Repositories and refs."""

import re
import unicodedata
from collections.abc import Iterable
from urllib.parse import quote, unquote

from enforcer.authority.kinds import azure_repos
from enforcer.authority.kinds.base import Kind, Malformed, Name, Origin, without_wildcard
from enforcer.authority.kinds.endpoint import require_name
from enforcer.authority.kinds.web import join_authority, split_authority
from enforcer.text import quoted

GITHUB = "github.com"
_NAME = Name()
_SSH = re.compile(r"ssh://(?:[^@/]+@)?([^/:]+)(?::[0-9]+)?/(.*)|[\w.-]+@([^/:]+):/?(.*)")
_SEGMENT = re.compile(r"(?!\.+$)[A-Za-z0-9_.~+*-]+")
# Azure DevOps allows more in a name. None of it may be a delimiter to any server.
_DECODED_SEGMENT = re.compile(r"(?![. ]+$)(?! )[A-Za-z0-9_.~+*()!^` \x80-\U0010ffff-]+(?<! )")
_USER = re.compile(r"[A-Za-z0-9_-]+")
_LONGEST_USER = 19  # anything longer could be a token
_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
# What git forbids in a ref, except the wildcard and the backslash of `\,`.
_NOT_IN_A_REF = re.compile(r"[\x00-\x20\x7f~^:?\[]|\\(?!,)|\.\.|^$")


class Remote(Name):
    """`HOST/PATH` of a git repository, from any common spelling. Only the path takes `*`.

    Spaces, accents and the like are percent-encoded.
    """

    def pattern(self, text: str, origin: Origin) -> str:
        site, path = azure_repos.over_https(*_parse(text))
        if azure_repos.is_site(site):
            path = azure_repos.canonical(site, path)
        return self.join(site, quote(path, safe="/+*"))

    def returned(self, text: str, origin: Origin) -> str:
        remote = self.pattern(without_wildcard(text), origin)
        require_name(split_authority(site_of(remote))[0])
        return remote

    def join(self, site: str, path: str) -> str:
        path = path.lower() if site == GITHUB else path
        if path.removesuffix(".git").endswith(".git"):
            raise Malformed(f"{quoted(path)} ends in '.git' twice")
        if not _is_name(unquote(path.removesuffix(".git").rpartition("/")[2])):
            raise Malformed(f"{quoted(path)} has no name before '.git'")
        # The port tells a host with no dot from an owner on github.com.
        site = site if "." in site or ":" in site else f"{site}:443"
        return f"{site}/{path.removesuffix('.git')}"

    def covers(self, pattern: str, value: str) -> bool:
        # Decoded, or `*2024` would cover `sprint%2024`.
        is_same_site = site_of(pattern) == site_of(value)
        return is_same_site and super().covers(unquote(pattern), unquote(value))

    def includes(self, wide: str, narrow: str) -> bool:
        return site_of(wide) == site_of(narrow) and super().includes(wide, narrow)


class Repository(Remote):
    """`OWNER/NAME` on github.com, or `HOST/OWNER/NAME`. GitHub ignores letter case."""

    def join(self, site: str, path: str) -> str:
        owner, *rest = path.split("/")
        if len(rest) != 1 or "." in owner or "%" in path:
            raise Malformed(f"{quoted(path)} is not OWNER/NAME")
        return super().join(site, path.lower()).removeprefix(GITHUB + "/")


class Refs(Kind):
    """Branches by their short names and other refs in full, with commas between them."""

    def pattern(self, text: str, origin: Origin) -> str:
        if any(_NOT_IN_A_REF.search(ref) for ref in split_refs(text)):
            raise Malformed(f"{quoted(text)} is not a list of refs such as fix/*,refs/tags/v1")
        return ",".join(sorted({short_ref(ref) for ref in split_refs(text)}))

    def returned(self, text: str, origin: Origin) -> str:
        if "\\" in text:
            raise Malformed("a ref holds no backslash")
        return self.pattern(without_wildcard(text).replace(",", "\\,"), origin)

    def covers(self, pattern: str, value: str) -> bool:
        # A branch pattern such as `*` does not reach tags.
        patterns = split_refs(pattern)
        return all(
            any(_is_full(wide) == _is_full(ref) and _NAME.includes(wide, ref) for wide in patterns)
            for ref in split_refs(value)
        )

    def key(self, pattern: str) -> str:
        return ""

    def keys(self, value: str) -> Iterable[str]:
        return ("",)


def site_of(repository: str) -> str:
    """The `HOST` or `HOST:PORT` of a canonical remote or repository."""
    first = repository.partition("/")[0]
    return first.removesuffix(":443") if "." in first or ":" in first else GITHUB


def is_repository_path(path: str) -> bool:
    return "*" not in path and all(map(_SEGMENT.fullmatch, path.split("/")))


def short_ref(ref: str) -> str:
    branch = ref.removeprefix("refs/heads/")
    return ref if _is_full(branch) else branch


def split_refs(text: str) -> list[str]:
    return re.split(r"(?<!\\),", text)


def _is_full(ref: str) -> bool:
    return ref.startswith("refs/")


def _parse(text: str) -> tuple[str, str]:
    """The site, and the decoded path."""
    if ssh := _SSH.fullmatch(text):
        host, path = ssh[1] or ssh[3], ssh[2] or ssh[4] or ""
    elif text.lower().startswith("https://"):
        authority, _, path = text[len("https://") :].partition("/")
        host = _without_user(authority, path)
    elif "://" in text:
        raise Malformed("a repository is reached over https:// only")
    else:
        host, _, path = text.partition("/")
        if "." not in host and ":" not in host and "/" not in path.rstrip("/"):
            host, path = GITHUB, text if path else ""
    names = [_decoded(segment) for segment in path.rstrip("/").split("/")]
    if not all(map(_is_name, names)):
        raise Malformed("a repository is OWNER/NAME, or HOST/OWNER/NAME")
    return join_authority(*split_authority(host)), "/".join(names)


def _without_user(authority: str, path: str) -> str:
    """Azure's clone URLs begin with the organisation's name, and Bitbucket's with the user's."""
    user, at, host = authority.rpartition("@")
    is_public = len(user) <= _LONGEST_USER or user.lower() == path.partition("/")[0].lower()
    if at and not (is_public and _USER.fullmatch(user)):
        raise Malformed("leave out the part before '@', which may be a login; use --credential")
    return host


def _decoded(segment: str) -> str:
    """An API that takes a name in its body decodes nothing, so `%73hop` is not `shop` there."""
    for escape in _ESCAPE.findall(segment):
        if _SEGMENT.fullmatch(f"a{unquote(escape)}"):
            raise Malformed(f"{quoted(escape)} stands for a character that needs no encoding")
    return unquote(segment, errors="surrogateescape")


def _is_name(name: str) -> bool:
    """Also as a server reads it that takes a full-width slash or dot for a plain one."""
    spellings = (name, unicodedata.normalize("NFKC", name))
    return name.isprintable() and all(map(_DECODED_SEGMENT.fullmatch, spellings))
