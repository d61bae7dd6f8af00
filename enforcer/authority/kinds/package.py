"""Names of packages, for ecosystems that compare them in a way of their own."""

import re
from collections.abc import Iterable

from enforcer.authority.kinds.base import Name, Origin, matches


class PythonPackage(Name):
    """Normalised as in PEP 503."""

    def pattern(self, text: str, origin: Origin) -> str:
        return normal_name(text)

    def returned(self, text: str, origin: Origin) -> str:
        return normal_name(super().returned(text, origin))


class Crate(Name):
    """Letter case does not count, and `-` is `_`."""

    def pattern(self, text: str, origin: Origin) -> str:
        return crate_name(text)

    def returned(self, text: str, origin: Origin) -> str:
        return crate_name(super().returned(text, origin))


class GoModule(Name):
    """Covers the paths below it too, since `go get` tries a package's path as a module's."""

    def pattern(self, text: str, origin: Origin) -> str:
        return text.rstrip("/") or text

    def covers(self, pattern: str, value: str) -> bool:
        return any(matches(pattern, path) for path in _with_parents(value))

    def keys(self, value: str) -> Iterable[str]:
        return {*_with_parents(value), "*"}


def _with_parents(path: str) -> list[str]:
    return [path, *(path[: slash.start()] for slash in re.finditer("/", path))]


def crate_name(text: str) -> str:
    return text.lower().replace("_", "-")


def normal_name(text: str) -> str:
    return re.sub(r"[-_.]+", "-", text).lower()
