"""Asks systemd for a scope. Only a daemon that systemd started loads this."""

import socket
from collections.abc import Iterator, Sequence
from typing import Any

from jeepney import DBusAddress, HeaderFields, Message, MessageType, Parser, new_method_call
from jeepney.auth import BEGIN, make_auth_external

from enforcer.errors import EnforcerError

# Root's direct line, which systemctl uses too. It works where no message bus is installed.
_DIRECT_LINE = "/run/systemd/private"
_MANAGER = DBusAddress(
    "/org/freedesktop/systemd1", "org.freedesktop.systemd1", "org.freedesktop.systemd1.Manager"
)
_ANSWER_SECONDS = 25


def start(name: str, description: str, pids: Sequence[int], uid: int) -> None:
    """Returns once the processes are in the scope."""
    properties = [
        ("Description", ("s", description)),
        ("PIDs", ("au", list(pids))),
        # Beside the user's logins, so that a run is no way around the limits on those.
        ("Slice", ("s", f"user-{uid}.slice")),
        ("Delegate", ("b", True)),
        ("CollectMode", ("s", "inactive-or-failed")),
    ]
    body: tuple[Any, ...] = (name, "fail", properties, [])
    call = new_method_call(_MANAGER, "StartTransientUnit", "ssa(sv)a(sa(sv))", body)
    try:
        with socket.socket(socket.AF_UNIX) as line:
            problem = _outcome(name, _replies(line, call))
    except OSError as error:
        problem = error.strerror or "it did not answer"
    if problem:
        raise EnforcerError(f"systemd gave the run no scope: {problem}")


def _replies(line: socket.socket, call: Message) -> Iterator[Message]:
    line.settimeout(_ANSWER_SECONDS)
    line.connect(_DIRECT_LINE)
    # BEGIN goes first: a call that arrives together with it lies unread in systemd's buffer.
    line.sendall(b"\0" + make_auth_external() + BEGIN)
    parser = Parser()
    parser.add_data(line.recv(4096).partition(b"\r\n")[2])
    line.sendall(call.serialise(serial=1))
    while data := line.recv(65536):
        yield from parser.feed(data)


def _outcome(name: str, replies: Iterator[Message]) -> str | None:
    for reply in replies:
        if reply.header.message_type is MessageType.error:
            return str(reply.body[0])
        if reply.header.fields.get(HeaderFields.member) == "JobRemoved" and reply.body[2] == name:
            return None if reply.body[3] == "done" else f"its job ended as {reply.body[3]!a}"
    return "it hung up"
