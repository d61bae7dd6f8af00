"""What a run sends to its monitor, through a real socket, the real handlers and the real ledger.

A line of the input is sent as it is, unless it starts with a digit: then its tab-separated words
fill in a message. The monitor never raises, makes no grant that does not descend from the user's,
and neither spends a use nor reserves one that is not there.
"""

import contextlib
import json
import socket
from types import SimpleNamespace

from enforcer import clock
from enforcer.authority import leases
from enforcer.authority.selections import parse
from enforcer.authority.sources import Source, Witness
from enforcer.authority.state import MAIN_HOLDER, State
from enforcer.protocol.plan import Plan, View
from enforcer.service.monitor.approvals import Approvals
from enforcer.service.monitor.event_loop import EventLoop
from enforcer.service.monitor.ledger import Ledger
from enforcer.service.monitor.listen_hints import ListenHints
from enforcer.service.monitor.provenance_hints import ProvenanceHints
from enforcer.service.monitor.recorder import Recorder
from enforcer.service.monitor.sandbox_api import SandboxApi
from enforcer.service.monitor.siblings import Siblings
from fuzz.world import OPERATIONS, ORIGIN

SEEDS = [
    b'{"type":"run"}\n{"type":"grants","start":1}\n{"type":"refusals-since","cursor":0}',
    b'{"type":"observed","kind":"result","tool":"Read","text":"a"}\n1\twrite\t/a\n{"type":"leases"}',
    b"0\twrite out/a uses=2 ttl=5s\t/home/me/project\n0\twrite out/b\t/home/me/project",
    b"0\thttp https://example.org/docs/a\t/\n2\tconnect a.example.org:443\t/",
    b'1\ttool.call\tnotes/send\t{"to":"alice","body":null}',
    b"1\tgit.push\tgithub.com/org/proj\tfix/a\n1\thttp\thttps://example.org/\tGET",
    b"1\tconnect\ta.example.org:443\n1\ta.number\t7\n1\ta.repository\torg/proj",
    b"3\tgit.push org/proj ref=fix/a*\t/",
    b"1\ttool.call\tnotes/send\t{\n0\thttp https://example.org/\xed\xa0\x80\t/",
]
# The first is a lone surrogate, which JSON can carry and no encoding can.
WORDS = [b"\xed\xa0\x80", b"\\ud800", b"\\u0000", b"1e999", b"null", b"[]", b"@ci.build.name"]
WORDS += [name.encode() for name in OPERATIONS if name.startswith("a.")]
_GRANTED = (
    "write out/* uses=2",
    "connect *.example.org:443",
    "http https://example.org/docs/",
    "git.push org/proj ref=fix/*",
    "tool.call notes/send to=alice body=*",
    "a.name @ci.build.name",
)
_PLAN = Plan.model_construct(ask=True, project=ORIGIN.cwd, view=View(), **ORIGIN._asdict())


def _ledger(state: State) -> Ledger:
    journal = SimpleNamespace(run="r", append=lambda event, **members: len(json.dumps(members)))
    return Ledger(state, Recorder(journal, lambda pid: None))


def _at_launch() -> State:
    ledger = _ledger(State(OPERATIONS, ORIGIN))
    for text in _GRANTED:
        ledger.admit(parse(text, OPERATIONS, ORIGIN), Witness(Source.USER, "flag", "", text))
    return ledger.state


_AT_LAUNCH = _at_launch()


def check(data: bytes) -> None:
    ledger = _ledger(_AT_LAUNCH)
    _converse(ledger, b"".join(_message(line) + b"\n" for line in data.split(b"\n")))
    state = ledger.state
    assert not any(state.spent.values())
    for grant in state.grants.values():
        assert (state.available(grant) or 0) >= 0
        if grant.id not in _AT_LAUNCH.grants:
            assert grant.holder != MAIN_HOLDER and grant.charges
            assert not leases.field_outside(state, state.grants[grant.charges[0]], grant.selection)
    for lease in state.leases.values():
        grant = state.grants[lease.grant]
        assert not state.ending(grant, clock.now()) and not grant.selectors
        assert not leases.field_outside(
            state, grant, grant.selection._replace(patterns=lease.patterns)
        )


def _message(line: bytes) -> bytes:
    try:
        kind, first, *rest = line.decode(errors="surrogatepass").split("\t")
    except ValueError:
        return line
    names = [field.name for field in OPERATIONS[first].fields] if first in OPERATIONS else []
    place = {"cwd": "".join(rest)}
    child = {"command": ["true"], "environment": {}, "umask": 0, "streams": {}}
    messages = {
        "0": {"type": "lease-request", "selection": first, **place},
        "1": {"type": "preview", "operation": first, "final": True}
        | {"fields": dict(zip(names, rest, strict=False))},
        "2": {"type": "preview", "selection": first, "final": True, **place},
        "3": {"type": "delegate", "grants": [first], **child, **place},
    }
    return json.dumps(messages[kind]).encode() if kind in messages else line


def _converse(ledger: Ledger, sent: bytes) -> None:
    # A delegate gets its grants here, but no sandbox.
    planner = SimpleNamespace(survey=lambda offers, then: None)
    loop, hints = EventLoop(), ProvenanceHints()
    run = SimpleNamespace(id="r", ledger=ledger, loop=loop, planner=planner)
    holder = SimpleNamespace(name=MAIN_HOLDER, plan=_PLAN, parent=None, depth=0)
    approvals = Approvals(run, None, hints, None, enabled=True, can_prompt=True)
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as client:
        listener.bind("")
        listener.listen()
        client.connect(listener.getsockname())
        parts = approvals, Siblings(run), hints, ListenHints(run)
        api = SandboxApi(run, holder, listener.detach(), *parts)
        with contextlib.closing(api):
            client.sendall(sent)
            client.shutdown(socket.SHUT_WR)
            # One turn accepts, and each further one hears a message.
            for _ in range(sent.count(b"\n") + 2):
                loop.turn(0)
