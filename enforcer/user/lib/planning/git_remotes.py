"""Fits the user's `url.*.insteadOf` rules to a run, where git reaches a host over HTTPS."""

import re
from collections.abc import Collection

from enforcer.authority.kinds import KINDS
from enforcer.user.lib.planning.git_config import Setting

_RULE = re.compile(r"url\.(.+)\.((?:push)?insteadof)", re.DOTALL)
_SSH = re.compile(r"ssh://(?:[^@/]+@)?([\w.-]+)(?::([0-9]+))?/?(.*)|[\w.-]+@([\w.-]+):/?(.*)")
_HOST = re.compile(r"(?:\w+://(?:[^@/]+@)?|[\w.-]+@)([\w.-]+)")


def over_https(setting: Setting, endpoints: Collection[str]) -> Setting | None:
    """Git rewrites a URL only once, so a rule that leads to SSH would get past the run's own.

    `endpoints` are those under a `connect` grant. None: the URL is best left as it is.
    """
    rule = _RULE.fullmatch(setting.key)
    if not rule or not (ssh := _SSH.fullmatch(rule[1])):
        return setting
    host, port, path = (ssh[1] or ssh[4]).lower(), ssh[2] or "22", ssh[3] or ssh[5] or ""
    if any(KINDS["endpoint"].covers(each, f"{host}:{port}") for each in endpoints):
        return setting
    before = found[1].lower() if (found := _HOST.match(setting.value)) else None
    # Such as `github.com-work` or `work`, which only ~/.ssh/config explains.
    if before and before != host and (before in host or "." not in host):
        return None
    return setting._replace(key=f"url.https://{host}/{path}.{rule[2]}")
