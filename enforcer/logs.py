"""The daemon's log: JSON lines on stderr or, under systemd, structured fields in journald.

It uses only the standard library, since the launcher logs too.
"""

import contextlib
import json
import os
import traceback
from datetime import UTC, datetime
from functools import partial

from enforcer.text import printable

JOURNALD = 1  # the descriptor on which journald.py puts its socket
_PRIORITIES = {"error": 3, "info": 6}
_MAX_FIELD = 16 * 1024

context: dict[str, object] = {}  # added to every entry of this process and its children
levels = {"error"}
uses_journald = False


def exception(event: str, **members: object) -> None:
    error(event, **members, exception=traceback.format_exc().rstrip())


def _write(level: str, event: str, /, **members: object) -> None:
    if level not in levels:
        return
    members = {key: value for key, value in (context | members).items() if value is not None}
    with contextlib.suppress(OSError):
        if uses_journald:
            details = (f"{key}={json.dumps(value, default=str)}" for key, value in members.items())
            fields = {"MESSAGE": " ".join([event, *details]), "PRIORITY": _PRIORITIES[level]}
            fields |= {"SYSLOG_IDENTIFIER": "enforcer", "ENFORCER_EVENT": event}
            fields |= {f"ENFORCER_{key.upper()}": value for key, value in members.items()}
            os.write(JOURNALD, b"".join(_field(*each) for each in fields.items()))
            return
    members |= {"event": event, "level": level, "timestamp": f"{datetime.now(UTC):%FT%T.%fZ}"}
    with contextlib.suppress(OSError):
        os.write(2, json.dumps(members, default=str).encode() + b"\n")


def _field(name: str, value: object) -> bytes:
    content = "\n".join(map(printable, str(value)[:_MAX_FIELD].split("\n"))).encode()
    return name.encode() + b"\n" + len(content).to_bytes(8, "little") + content + b"\n"


info, error = partial(_write, "info"), partial(_write, "error")
