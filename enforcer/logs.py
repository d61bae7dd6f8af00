"""Logs are JSON lines on stderr or, where stderr leads to journald, its structured fields."""

import json
import os
import socket
import struct
import sys
from collections.abc import Mapping
from typing import Any

import structlog

from enforcer.text import printable

_JOURNALD = "/run/systemd/journal/socket"
_PRIORITIES = {"critical": 2, "error": 3, "warning": 4, "info": 6, "debug": 7}
_MAX_FIELD = 16 * 1024


def configure(level: int) -> None:
    processors: list[Any] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.format_exc_info,
        *([_to_journald] if _stderr_is_journald() else []),
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.JSONRenderer(),
    ]
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )


def _stderr_is_journald() -> bool:
    status = os.fstat(sys.stderr.fileno())
    return os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"


def _to_journald(_logger: object, _method: str, event: Mapping[str, Any]) -> Mapping[str, Any]:
    members = {key: value for key, value in event.items() if key != "level" and value is not None}
    details = (f"{k}={json.dumps(v, default=str)}" for k, v in members.items() if k != "event")
    fields = {
        "MESSAGE": " ".join([event["event"], *details]),
        "PRIORITY": _PRIORITIES[event["level"]],
        "SYSLOG_IDENTIFIER": "enforcer",
        **{f"ENFORCER_{key.upper()}": value for key, value in members.items()},
    }
    try:
        # A socket for each entry, since a fork closes the descriptors that it does not need.
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
            line.sendto(b"".join(_field(*each) for each in fields.items()), _JOURNALD)
    except OSError:
        return event  # A sandbox's init cannot reach the socket, but it still has stderr.
    raise structlog.DropEvent


def _field(name: str, value: object) -> bytes:
    content = "\n".join(map(printable, str(value)[:_MAX_FIELD].split("\n"))).encode()
    return name.encode() + b"\n" + struct.pack("<Q", len(content)) + content + b"\n"
