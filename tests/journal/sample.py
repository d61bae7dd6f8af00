"""Journals like the monitor's, made with the real writer."""

import hashlib
import json
from pathlib import Path

from enforcer.authority.kinds.base import Origin
from enforcer.authority.operations import Effect
from enforcer.authority.selections import parse
from enforcer.authority.sources import Source, Witness
from enforcer.authority.state import State
from enforcer.config.operations import to_operations
from enforcer.config.workflow import WorkflowSection
from enforcer.integrations.registry import agent_operations, all_schemas
from enforcer.journal import keys, store
from enforcer.journal.verify import verify
from enforcer.protocol.messages import Check
from enforcer.service.monitor.ledger import Ledger
from enforcer.service.monitor.recorder import Recorder
from enforcer.user.lib.planning.workflows import from_profile
from tests.support import journals

FORMAT_1 = Path(__file__).with_name("format-1")
SCHEMA = json.loads((Path(__file__).parents[2] / "docs/journal.schema.json").read_text())
PROJECT = "/home/user/project"
REPORT = f"{PROJECT}/out/report.csv"
REPORT_HASH = hashlib.sha256(b"a,b\n1,2\n").hexdigest()
OPERATIONS = to_operations(all_schemas())
COMMENT = "github.issue.comment org/proj number=@github.issue.create.number"
HOSTILE = (
    "/tmp/\x1b]0;owned\x07\x1b[2J\n   9  12:00:00  consumed   forged\u202e\udcff"
    "</td></table><script>document.title='owned'</script><img src=x onerror=alert(1)>\"'{{7*7}}"
)
PYTHON = {
    "pid": 4242,
    "name": "python3",
    "exe": "/usr/bin/python3.11",
    "ancestors": [
        {"pid": 4240, "name": "bash", "exe": "/usr/bin/bash"},
        {"pid": 4239, "name": "enforcer-init", "exe": "/usr/bin/python3.11"},
    ],
}


def users(value, span, place="--grant 1", channel="flag"):
    witness = {"source": "user", "channel": channel, "place": place, "span": span}
    return {"value": value, "source": "user", "owner": "user", "witness": witness}


def runtimes(value, owner="user"):
    return {"value": value, "source": "runtime", "owner": owner, "witness": None}


def start(state, uid=1000, program="bash"):
    journal = journals.create(state, uid)
    journal.append(
        "started",
        uid=uid,
        user="user",
        program=program,
        cwd=PROJECT,
        project=PROJECT,
        profiles=["default"],
    )
    return journal


def grant(journal, name, operation, fields, selection, uses=1, **more):
    members = {"operation": operation, "fields": fields, "holder": "main", "depth": 3, **more}
    journal.append("granted", grant=name, uses=uses, selection=selection, **members)


def use(journal, lease, name, operation, fields, process=PYTHON):
    members = {"operation": operation, "fields": fields, "holder": "main", "process": process}
    journal.append("issued", lease=lease, grant=name, uses=1, ttl=30.0, depth=3, **members)
    return journal.append("consumed", lease=lease, grant=name, **members)


def deny(journal, operation, field, value, selection, code="not-granted", process=PYTHON, **more):
    return journal.append(
        "denied",
        operation=operation,
        fields={field: runtimes(value)},
        code=code,
        cause=f"you have not allowed {operation} for the {field} '{value}'",
        remedy=f"allow it from outside the sandbox with --grant '{selection}'",
        selection=selection,
        holder="main",
        process=process,
        **more,
    )


def story(state, uid=1000):
    """A run with uses, saves and refusals, left open."""
    journal = start(state, uid)
    report = {"path": users(REPORT, "write out/report.csv")}
    database = {"endpoint": users("db.example:5432", "connect DB.example:5432 uses=3", "--grant 2")}
    said = ("write build/", f"{PROJECT}/ci.toml grants[0]", "profile")
    tree = {"path": users(f"{PROJECT}/build/", *said)}
    repo = {"repo": users("org/proj", "github.issue.create org/proj", "--grant 3")}
    spare = {"path": users(f"{PROJECT}/spare.txt", "write spare.txt ttl=1s", "--grant 4")}
    grant(journal, "g1", "write", report, f"write {REPORT}")
    grant(journal, "g2", "connect", database, "connect db.example:5432 uses=3", uses=3)
    grant(journal, "g3", "write", tree, f"write {PROJECT}/build/", uses="any")
    grant(journal, "g4", "github.issue.create", repo, "github.issue.create org/proj")
    grant(journal, "g5", "github.read", repo, "github.read org/proj uses=any", "any", parent="g4")
    grant(journal, "g6", "write", spare, f"write {PROJECT}/spare.txt ttl=1s", ttl=1.0)
    use(journal, "l1", "g1", "write", report)
    saved = {"operation": "write", "fields": report, "lease": "l1", "process": PYTHON}
    journal.append("saved", detail={"sha256": REPORT_HASH, "size": 8}, **saved)
    journal.checkpoint()
    use(journal, "l2", "g2", "connect", database)
    use(journal, "l3", "g3", "write", {"path": users(f"{PROJECT}/build/a.o", *said)})
    samples = [f"{PROJECT}/build/{name}.o" for name in "bcde"]
    journal.append(
        "consumed", grant="g3", operation="write", fields=tree, count=1200, samples=samples
    )
    use(journal, "l4", "g5", "github.read", repo)
    issue = {**repo, "body": runtimes("312 bytes", owner="runtime")}
    use(journal, "l5", "g4", "github.issue.create", issue)
    deny(journal, "connect", "endpoint", "evil.example:443", "connect evil.example:443")
    deny(journal, "connect", "endpoint", "evil.example:443", "connect evil.example:443", count=40)
    deny(journal, "write", "path", HOSTILE, f"write {HOSTILE}", process={**PYTHON, "name": "<b>\n"})
    journal.append("expired", grant="g6")
    return journal


def steered(state, uid=1000):
    """A workflow, a selector, approvals, a delegate and a server, through the real ledger."""
    journal = start(state, uid, "claude")
    steps = WorkflowSection(order=["github.issue.create -> github.issue.comment"])
    workflows = tuple(from_profile(steps, f"{PROJECT}/ci.toml", OPERATIONS, agent_operations()))
    origin = Origin(PROJECT, "/home/user")
    ledger = Ledger(
        State(OPERATIONS, origin, workflows=workflows), Recorder(journal, lambda pid: None)
    )

    def admit(text, channel, place, holder="main"):
        witness = Witness(Source.USER, channel, place, text)
        ledger.admit(parse(text, OPERATIONS, origin), witness, holder)

    def act(operation, holder="main", lend_to=None, **fields):
        effects = [Effect(operation, fields)]
        return ledger.check(Check(id=1, effects=effects, holder=holder, lend_to=lend_to))

    admit("github.issue.create org/proj", "flag", "--grant 1")
    admit(COMMENT, "terminal", "typed at 12:00:00, characters 12-81")
    admit("connect notes.example:443", "profile", f"{PROJECT}/ci.toml mcp.notes", "mcp:notes")
    created = act("github.issue.create", repository="org/proj", title="9 bytes")
    ledger.observe(created.permits[0].lease, [{"number": ["3", HOSTILE]}])
    act("github.issue.comment", repository="org/proj", number="1")
    wanted = parse("github.issue.comment org/proj number=3", OPERATIONS, origin)
    ledger.delegate("main", "d1", [wanted], None)
    journal.append("delegated", holder="d1", parent="main", program="gh", process=PYTHON)
    act("github.issue.comment", "d1", repository="org/proj", number="3", body="12 bytes")
    journal.append("returned", holder="d1", status=0)
    act("github.issue.comment", repository="org/proj", number="3")
    journal.append("delegated", holder="mcp:notes", program="notes")
    act("connect", "mcp:notes", endpoint="notes.example:443")
    for number, (path, answer) in enumerate([(REPORT, "once"), ("/home/user/a", "no")], 1):
        question = {"question": number, "selection": f"write {path}"}
        seen = {"process": PYTHON, "seen_in": "a result of the tool Read"}
        journal.append("asked", operation="write", holder="main", **question, **seen)
        journal.append("answered", answer=answer, place="at the run's terminal", **question)
    admit(f"write {REPORT}", "approval", "question 1, at the run's terminal")
    lent = act("write", lend_to="mcp:notes", path=REPORT)
    act("write", "mcp:notes", path=REPORT)
    ledger.end(set(lent.loans), "released")
    act("write", path="/home/user/a")
    return journal


def verdict_on(state, directory):
    return verify(directory / store.JOURNAL, keys.public_key(state / store.PUBLIC_KEY))


def parsed(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def is_harmless(text):
    return text.replace("\n", "").isprintable()
