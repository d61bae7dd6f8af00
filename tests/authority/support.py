"""The pure checker, driven as the ledger drives it."""

from enforcer.authority import checker, grants, observations
from enforcer.authority.denials import Denial
from enforcer.authority.kinds.base import Origin
from enforcer.authority.operations import Effect, Field, Operation, Result
from enforcer.authority.selections import parse
from enforcer.authority.sources import Source, Witness
from enforcer.authority.state import MAIN_HOLDER, State
from enforcer.config.operations import to_operations
from enforcer.integrations.registry import all_schemas

HOME = "/home/me"
PROJECT = f"{HOME}/project"
ORIGIN = Origin(PROJECT, HOME)
_KINDS = ("number", "path", "url", "endpoint", "repository", "refs")
_DESCRIBED = (
    Operation(
        "ci.build",
        (
            Field("project", "name"),
            Field("id", "number", default="*"),
            Field("note", owner=Source.RUNTIME),
        ),
        standing=True,
        results=(Result("branch"), Result("author"), *(Result(kind, kind) for kind in _KINDS)),
    ),
    Operation(
        "mail.send",
        (
            Field("to", "name"),
            Field("topic", "name", default="*"),
            Field("via", owner=Source.SCHEMA, default="smtp"),
            Field("body", owner=Source.RUNTIME),
        ),
        results=(Result("id", "number"),),
    ),
    Operation("tool.call", (Field("tool", "name"), Field("arguments", "arguments", default="{}"))),
)
OPERATIONS = to_operations(all_schemas()) | {each.name: each for each in _DESCRIBED}


def selection(text):
    return parse(text, OPERATIONS, ORIGIN)


def said(text):
    return Witness(Source.USER, "flag", "--grant", text)


def effect(operation, destination, protected_by=None, **fields):
    name = OPERATIONS[operation].destination.name
    return Effect(operation, {name: destination, **fields}, protected_by)


class Desk:
    def __init__(self, *texts, **more):
        self.state = State(OPERATIONS, ORIGIN, **{"project": PROJECT, **more})
        self.now = 0
        for text in texts:
            self.grant(text)

    def grant(self, text):
        self.state, admitted = grants.admit(self.state, selection(text), said(text), self.now)
        return admitted[0]

    def do(self, *what, lease=None, holder=MAIN_HOLDER, **fields):
        """The code of the denial, or "allowed"."""
        self.last = checker.attempt(self.state, effect(*what, **fields), lease, holder, self.now)
        if isinstance(self.last, Denial):
            return self.last.code
        self.state = self.last.state
        return "allowed"

    def answer(self, *records):
        """What the call that was just allowed returned."""
        listed = [{k: v if isinstance(v, list) else [v] for k, v in r.items()} for r in records]
        seen = observations.observe(self.state, self.last.lease.id, listed, self.now)
        self.state = seen.state
        return seen

    def build(self, *records, project="web", id="7"):
        assert self.do("ci.build", project, id=id) == "allowed"
        return self.answer(*records)

    def end(self, grant, how="revoked"):
        self.state, _ = grants.end(self.state, {grant}, how)
