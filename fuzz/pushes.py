"""git's packet lines at the start of a push. The input is a body, and also the lines to make one.

A body is refused as unreadable, or else judged by exactly the updates that git's own way of reading
finds in it. No cut of an accepted list is accepted with fewer.
"""

from enforcer.authority.kinds import KINDS
from enforcer.integrations.git import reader as git
from enforcer.protocol.http import Unreadable

_OLD, _NEW, _NONE = b"1" * 40, b"2" * 40, b"0" * 40
SEEDS = [
    b"%b %b refs/heads/fix/a\0 report-status side-band-64k" % (_OLD, _NEW),
    b"shallow %b\n|%b %b refs/tags/v1,v2\n|%b %b refs/heads/refs/x" % (*[_OLD, _NONE] * 2, _NEW),
    b"0065%b %b refs/heads/main0000PACK" % (_OLD, _NEW),
]
WORDS = [b"0000", b"0001", b"0004", b"|", b"push-cert\0", b"refs/heads/", b"\n", b"0" * 24]


def check(data: bytes) -> None:
    framed = b"".join(b"%04x%b" % (len(line) + 4, line) for line in data.split(b"|")) + b"0000"
    for body in (data, framed):
        if (judged := _judged(body)) is None:
            continue
        assert judged == _as_git_reads(body)
        assert _judged(body[: len(body) // 2]) in (None, judged)
        for _, ref in judged:
            spelt = git._as_field_value(ref)
            assert KINDS["refs"].covers(spelt, spelt), ascii(ref)
            assert not KINDS["refs"].covers("fix/*", spelt) or ref.startswith("refs/heads/fix/")
            assert not KINDS["refs"].covers("*", spelt) or ref.startswith("refs/heads/")


def _judged(body: bytes) -> list[tuple[str, str]] | None:
    try:
        return git._parse(body).commands
    except Unreadable:
        return None


def _as_git_reads(body: bytes) -> list[tuple[str, str]]:
    updates = []
    while length := int(body[:4], 16):
        line, body = body[4:length].removesuffix(b"\n").partition(b"\0")[0], body[length:]
        if not line.startswith(b"shallow "):
            _, new, ref = line.split(b" ", 2)
            updates.append((git.PUSH if int(new, 16) else git.DELETE, ref.decode()))
    return updates
