"""Names of Python packages, normalised as in PEP 503."""

import re

from enforcer.authority.kinds.base import Name, Origin


class PythonPackage(Name):
    def pattern(self, text: str, origin: Origin) -> str:
        return normal_name(text)

    def returned(self, text: str, origin: Origin) -> str:
        return normal_name(super().returned(text, origin))


def normal_name(text: str) -> str:
    return re.sub(r"[-_.]+", "-", text).lower()
