"""Finds the repositories that the user's Maven is set to use, without running it."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from enforcer.integrations.common.package_clients import Index, PackageClient, UserSystem
from enforcer.integrations.maven import installs

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_SUPER_POM = "org/apache/maven/model/pom-4.0.0.xml"


class _Repository(NamedTuple):
    id: str
    url: str


class _Mirror(NamedTuple):
    of: str
    url: str | None  # None: it blocks what it mirrors


def _maven(system: UserSystem) -> list[Index]:
    """Those of every profile, since the command chooses which are active. None of a project's."""
    own = f"{system.environment.get('HOME')}/.m2"
    install = installs.find(system, "mvn", f"{own}/wrapper/dists", "bin/m2.conf")
    files = [f"{own}/settings.xml", *([f"{install}/conf/settings.xml"] if install else [])]
    documents = [_parsed(content) for content in map(system.read_settings, files) if content]
    mirrors = [mirror for each in documents for mirror in _mirrors(each, system)]
    repositories = [found for each in documents for found in _repositories(each, system)]
    if all(each.id != "central" for each in repositories):
        repositories.insert(0, _Repository("central", ""))

    urls = []
    for repository in repositories:
        if mirror := _mirror_of(repository, mirrors):
            urls.append(mirror.url)
        else:
            urls.append(repository.url or _built_in(system, install))
    # A mirror may also stand for a repository that only a project names.
    urls += [mirror.url for mirror in mirrors]
    return [Index(url) for url in urls if url and "${" not in url]


def _parsed(content: bytes) -> "Element":
    from xml.etree import ElementTree  # every rootless start would pay for it

    try:
        return ElementTree.fromstring(content)
    except ElementTree.ParseError as error:
        raise ValueError(str(error)) from error


def _mirrors(settings: "Element", system: UserSystem) -> Iterator[_Mirror]:
    for mirror in settings.iterfind("{*}mirrors/{*}mirror"):
        is_blocked = _text(mirror, "blocked", system) == "true"
        url = None if is_blocked else _text(mirror, "url", system)
        yield _Mirror(_text(mirror, "mirrorOf", system), url)


def _repositories(document: "Element", system: UserSystem) -> Iterator[_Repository]:
    for tag in ("repository", "pluginRepository"):
        for each in document.iterfind(f".//{{*}}{tag}"):
            yield _Repository(_text(each, "id", system), _text(each, "url", system))


def _text(element: "Element", tag: str, system: UserSystem) -> str:
    """With `${env.NAME}` filled in. Maven 4 also has `${NAME:-default}`."""

    def value(found: re.Match[str]) -> str:
        variable = system.environment.get(found[1][4:]) if found[1].startswith("env.") else None
        return variable or found[2] or found[0]

    return re.sub(
        r"\$\{([\w.]+)(?::-([^}]*))?\}", value, element.findtext(f"{{*}}{tag}", "").strip()
    )


def _mirror_of(repository: _Repository, mirrors: list[_Mirror]) -> _Mirror | None:
    """As Maven chooses: a mirror of exactly that id, or else the first whose pattern matches."""
    exact = (each for each in mirrors if each.of == repository.id)
    return next(exact, None) or next((e for e in mirrors if _matches(e.of, repository)), None)


def _matches(patterns: str, repository: _Repository) -> bool:
    url = urlsplit(repository.url)
    is_external = url.scheme != "file" and url.hostname not in ("localhost", "127.0.0.1")
    wildcards = {
        "*": True,
        "external:*": is_external,
        "external:http:*": is_external and url.scheme == "http",
    }
    matched = False
    for pattern in map(str.strip, patterns.split(",")):
        if pattern.removeprefix("!") == repository.id:
            return not pattern.startswith("!")
        matched = matched or wildcards.get(pattern, False)
    return matched


def _built_in(system: UserSystem, install: str | None) -> str:
    """The repository in the POM that all others inherit from."""
    pom = installs.jar_entry(system, install, "lib/maven-model-builder*.jar", _SUPER_POM)
    return next(iter(_repositories(_parsed(pom), system)), _Repository("", "")).url


# settings.xml can use any variable. No program is given them.
MAVEN = PackageClient("mvn", "maven.download", r"\w+", _maven, aliases=("maven",))
