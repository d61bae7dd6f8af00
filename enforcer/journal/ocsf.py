"""Records as events of the Open Cybersecurity Schema Framework, for a SIEM."""

import ipaddress
import posixpath
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from typing import Any, NamedTuple

from enforcer.journal import narrate
from enforcer.journal.records import Process, Record, as_text
from enforcer.journal.trail import ENDINGS
from enforcer.text import printable

VERSION = "1.5.0"
Json = dict[str, Any]


class _Class(NamedTuple):
    uid: int
    name: str
    category: str


_BASE = _Class(0, "Base Event", "Uncategorized")
_FILE = _Class(1001, "File System Activity", "System Activity")
_PROCESS = _Class(1007, "Process Activity", "System Activity")
_ACCESS = _Class(3005, "User Access Management", "Identity & Access Management")
_NETWORK = _Class(4001, "Network Activity", "Network Activity")
_API = _Class(6003, "API Activity", "Application Activity")

_OTHER = 99
_SHA_256 = 3
_INFORMATIONAL = {"severity_id": 1, "severity": "Informational"}
_LOW = {"severity_id": 2, "severity": "Low"}
_ALLOWED = {"action_id": 1, "action": "Allowed", "disposition_id": 1, "disposition": "Allowed"}
_DENIED = {"action_id": 2, "action": "Denied", "disposition_id": 2, "disposition": "Blocked"}
_HELD = {"action_id": 4, "action": "Modified", "disposition_id": 3, "disposition": "Quarantined"}
_NOTED = {"action_id": 3, "action": "Observed", "disposition_id": 17, "disposition": "Logged"}
_APPROVED = {**_ALLOWED, "disposition_id": 8, "disposition": "Approved"}
_CONTROLS = {
    "consumed": _ALLOWED,
    "denied": _DENIED,
    "held": _HELD,
    "set-aside": _HELD,
    "flagged": _NOTED,
    "removed": _NOTED,
    "accepted": _APPROVED,
}
_SUCCESS = {"status_id": 1, "status": "Success"}
_FAILURE = {"status_id": 2, "status": "Failure"}
_OUTCOMES = frozenset({"staged", "saved", "cut-off", "restored", "discarded", "failed", "not-kept"})
_OUTCOMES |= {"collided", "looked-up", "downloaded"}
_MAPPED = frozenset({"seq", "time", "event", "run", "process", "count", "signature"})


class _Activity(NamedTuple):
    event_class: _Class
    activity_id: int
    name: str
    attributes: Json


def events(records: Iterable[Record]) -> Iterator[Json]:
    """One event for each record, except checkpoints."""
    product = {"name": "enforcer", "vendor_name": "enforcer", "version": version("enforcer")}
    started = None
    # An ending names only its grant or lease, and OCSF wants the privilege itself.
    privileges: dict[str, str] = {}
    for record in records:
        started = started or record
        if record.event == "granted":
            privileges[record.text("grant")] = record.text("selection")
        if record.event != "checkpoint":
            activity = _activity(record, started, privileges)
            yield _sanitized(_event(record, started, activity, product))


def _event(record: Record, started: Record, activity: _Activity, product: Json) -> Json:
    run, is_problem = started.text("run"), record.event in narrate.PROBLEM_EVENTS
    failed = is_problem or (
        record.event in ("finished", "returned") and record.number("status") != 0
    )
    reason = as_text(record.table("detail").get("reason"))
    is_by_another = record.event == "accepted" and record.text("uid") != started.text("uid")
    user = _user(record if is_by_another else started)
    return {
        "time": int(record.time.timestamp() * 1000),
        "category_uid": activity.event_class.uid // 1000,
        "category_name": activity.event_class.category,
        "class_uid": activity.event_class.uid,
        "class_name": activity.event_class.name,
        "activity_id": activity.activity_id,
        "activity_name": activity.name,
        "type_uid": activity.event_class.uid * 100 + activity.activity_id,
        **(_LOW if is_problem else _INFORMATIONAL),
        **(_FAILURE if failed else _SUCCESS),
        **_CONTROLS.get(record.event, {}),
        "status_code": record.text("code") or record.text("status") or record.text("answer"),
        "status_detail": record.text("cause") or record.text("reason") or reason,
        "message": f"{record.event} {narrate.describe(record).headline}",
        "count": record.lost or record.times,
        "metadata": {
            "version": VERSION,
            "product": product,
            "profiles": ["host", "security_control"],
            "uid": f"{run}-{record.seq}",
            "correlation_uid": run,
            "sequence": record.seq,
            "event_code": record.event,
            "original_time": record.text("time"),
        },
        "device": {"type_id": 0, "name": started.text("host")},
        "actor": {"user": user, "process": _process(record.processes)},
        **activity.attributes,
        "unmapped": {name: value for name, value in record.members.items() if name not in _MAPPED},
    }


def _activity(record: Record, started: Record, privileges: dict[str, str]) -> _Activity:
    event = record.event
    if event in ("started", "finished"):
        command = {"process": {"uid": started.text("run"), "name": started.text("program")}}
        if event == "started":
            return _Activity(_PROCESS, 1, "Launch", command)
        return _Activity(
            _PROCESS, 2, "Terminate", {**command, "exit_code": record.number("status")}
        )
    if event in ("delegated", "returned"):
        uid = f"{started.text('run')}-{record.text('holder')}"
        if event == "delegated":
            return _Activity(
                _PROCESS, 1, "Launch", {"process": {"uid": uid, "name": record.text("program")}}
            )
        ending = {"process": {"uid": uid}, "exit_code": record.number("status")}
        return _Activity(_PROCESS, 2, "Terminate", ending)
    if event in ("granted", "issued"):
        given = record.text("selection") or narrate.action(record)
        return _Activity(_ACCESS, 1, "Assign Privileges", _access(started, given))
    if event == "credential":
        given = f"credential {record.text('credential')}"
        return _Activity(_ACCESS, 1, "Assign Privileges", _access(started, given))
    if event in ENDINGS:
        lease, grant = record.text("lease"), record.text("grant")
        taken = f"lease {lease}" if lease else privileges.get(grant, f"grant {grant}")
        return _Activity(_ACCESS, 2, "Revoke Privileges", _access(started, taken))
    if record.destination and (event in _CONTROLS or event in _OUTCOMES):
        return _effect(record, started)
    return _Activity(_BASE, _OTHER, event, {})


def _effect(record: Record, started: Record) -> _Activity:
    operation, destination = record.text("operation"), record.destination
    if operation == "read":
        return _Activity(_FILE, 2, "Read", {"file": _file(destination)})
    if record.event == "removed":
        return _Activity(_FILE, 4, "Delete", {"file": _file(destination)})
    if operation == "write":
        detail = record.table("detail")
        digest = {"algorithm_id": _SHA_256, "algorithm": "SHA-256", "value": detail.get("sha256")}
        content = {"hashes": [digest], "size": detail.get("size")} if "sha256" in detail else {}
        return _Activity(_FILE, 3, "Update", {"file": {**_file(destination), **content}})
    here = {"name": started.text("host")}
    if operation == "connect":
        ends = {"src_endpoint": here, "dst_endpoint": _endpoint(destination)}
        return _Activity(_NETWORK, 1, "Open", ends)
    if operation == "listen":
        return _Activity(
            _NETWORK, 7, "Listen", {"dst_endpoint": _endpoint(f"localhost:{destination}")}
        )
    call = {"api": {"operation": operation}, "resources": [{"name": destination}]}
    return _Activity(_API, _OTHER, operation, {**call, "src_endpoint": here})


def _access(started: Record, privilege: str) -> Json:
    return {"user": _user(started), "privileges": [privilege]}


def _user(started: Record) -> Json:
    return {"uid": started.text("uid"), "name": started.text("user")}


def _process(line: list[Process]) -> Json | None:
    if not line:
        return None
    actor, *ancestors = line
    return {
        **_program(actor),
        "parent_process": _program(ancestors[0]) if ancestors else None,
        "ancestry": [{"pid": each.pid, "name": each.name, "path": each.exe} for each in ancestors],
    }


def _program(process: Process) -> Json:
    file = _file(process.exe) if process.exe else None
    return {"pid": process.pid, "name": process.name, "file": file}


def _file(path: str) -> Json:
    folder = path.endswith("/")
    name = posixpath.basename(path.rstrip("/")) or path
    return {"name": name, "path": path, "type_id": 2 if folder else 0}


def _endpoint(destination: str) -> Json:
    host, _, port = destination.rpartition(":")
    if destination.startswith("/") or not (host and port.isdecimal() and len(port) <= 5):
        return {"name": destination}
    try:
        place = {"ip": str(ipaddress.ip_address(host.strip("[]")))}
    except ValueError:
        place = {"hostname": host}
    return {**place, "port": int(port)}


def _sanitized(value: Any) -> Any:
    """Drops empty values, and escapes characters that could confuse a parser or a terminal."""
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, list):
        return [_sanitized(each) for each in value]
    if isinstance(value, dict):
        return {printable(k): _sanitized(v) for k, v in value.items() if v not in (None, "", [])}
    return value
