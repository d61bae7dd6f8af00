"""A connection's first message, which is all that root reads of a caller's."""

import os
import re
import signal

from enforcer import logs
from enforcer.errors import EnforcerError
from enforcer.privileged.launcher import peers, state
from enforcer.privileged.launcher.session import Session
from enforcer.privileged.processes import STOP_SIGNALS, drop_privileges
from enforcer.privileged.programs import Programs
from enforcer.protocol.launcher import Account, Caller
from enforcer.protocol.wire import Channel, Message

PROCESS_NAME = "enforcer-launch"
_VERSION = 1
_GREETING_SECONDS = 10
_UNREADABLE = "the daemon cannot read this request"


def serve(client: Channel, programs: Programs) -> None:
    user = peers.identify(client.socket)
    signal.alarm(_GREETING_SECONDS)
    greeting = client.receive()
    signal.alarm(0)
    if greeting.get("version") != _VERSION:
        raise EnforcerError("the daemon is of another version; restart it")
    if greeting.get("type") == "accept":
        _accept(client, Caller(user, greeting, programs.is_rootless), programs)
        return
    if greeting.get("type") == "caches":
        refusal = "only root can list or clear another user's caches"
        user = user._replace(uid=_uid(greeting, "uid", user, refusal))
    elif greeting.get("type") != "run":
        raise EnforcerError(_UNREADABLE)
    elif greeting.get("sudo_uid") is not None:
        refusal = "only root can start a run as another user"
        if user.uid != 0:  # even as themselves: the user database may give them more groups
            raise EnforcerError(refusal)
        user = peers.sudo_caller(user, _uid(greeting, "sudo_uid", user, refusal))
    logs.context["uid"] = user.uid
    if os.getsid(0) != os.getpid():
        os.setsid()
    for number in STOP_SIGNALS:  # the monitor needs us in order to end a run tidily
        signal.signal(number, lambda *_: None)
    Session(programs, user).serve(client, Caller(user, greeting, programs.is_rootless))


def _accept(client: Channel, caller: Caller, programs: Programs) -> None:
    refusal = "only a run's own user, or root, can accept its files"
    owner, run = _uid(caller.greeting, "owner", caller.user, refusal), caller.greeting.get("run")
    if not (isinstance(run, str) and re.fullmatch("[0-9a-f]{1,64}", run)):
        raise EnforcerError(_UNREADABLE)
    files, key = state.reopen_run(owner, run, programs.journal_account), state.open_key()
    drop_privileges(programs.journal_account)
    programs.acceptance(client, caller, files, key)


def _uid(greeting: Message, member: str, caller: Account, refusal: str) -> int:
    uid = caller.uid if greeting.get(member) is None else greeting[member]
    if type(uid) is not int or not 0 <= uid < 2**32 - 1:
        raise EnforcerError(_UNREADABLE)
    if caller.uid not in (0, uid):
        raise EnforcerError(refusal)
    return uid
