"""The journal's process: appends what one monitor sends to that monitor's own run."""

import signal
from typing import cast

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enforcer.journal import keys
from enforcer.journal.chain import JournalError
from enforcer.protocol import journal as protocol
from enforcer.protocol import messages
from enforcer.protocol.journal import Append, Checkpoint, Close, Lose, Written
from enforcer.protocol.startup import JournalFiles, JournalStart, Opening
from enforcer.protocol.wire import LARGE
from enforcer.seccomp import filters
from enforcer.service.journal.writer import Journal

_DIRECTORIES = 4


def warm_up() -> None:
    filters.for_journal()
    Ed25519PrivateKey.generate().sign(b"")


def main(start: JournalStart) -> None:
    monitor, launcher = start.monitor, start.launcher
    # It ends when its monitor does, which may have a run to end first.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    filters.confine(filters.for_journal())
    key, opening = keys.private_key(start.key), cast(Opening, launcher.receive())
    directories = [launcher.take_descriptor() for _ in range(_DIRECTORIES)]
    journal = Journal.create(JournalFiles(opening["run"], opening["path"], directories), key)
    # Not the monitor's to say.
    facts = {"uid": start.uid, "rootless": start.is_rootless or None}
    monitor.limit = LARGE
    messages.send(monitor, Written())
    while True:
        request = protocol.REQUEST.validate_python(monitor.receive())
        try:
            match request:
                case Lose():
                    journal.lose(request.event, request.count, request.reason)
                    continue
                case Append():
                    members = request.members | (facts if request.event == "started" else {})
                    journal.append(request.event, durable=request.durable, **members)
                case Checkpoint():
                    journal.checkpoint()
                case Close():
                    journal.close(**request.members)
        except JournalError as error:
            messages.send(monitor, Written(type="failed", message=str(error)))
        else:
            messages.send(monitor, Written())
