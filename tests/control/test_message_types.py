"""The clients' TypedDicts agree with what the monitor accepts, and with what it really sends."""

from types import UnionType
from typing import Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

import pytest

from enforcer.protocol import caches, client, control, messages, plan, sandbox
from enforcer.service.journal.acceptance import Accepted, File, Request
from enforcer.service.monitor import cache_command, control_api, listings, sandbox_api
from enforcer.service.monitor.approvals import Answer
from enforcer.service.monitor.launch import Greeting
from enforcer.service.monitor.siblings import Delegate

# Each model of the monitor's, and the types that clients build for it.
PAIRS = {
    Greeting: [client.Greeting],
    plan.Launch: [client.Launch],
    plan.Streams: [client.Streams],
    plan.Terminal: [client.Terminal],
    Answer: [client.Answer],
    messages.Refused: [client.Refused],
    Request: [client.Accept],
    Accepted: [client.Accepted],
    File: [client.AcceptedFile],
    cache_command.Request: [caches.Request],
    control_api.GetStatus: [control.GetStatus],
    listings.ListGrants: [control.ListGrants, sandbox.ListGrants],
    listings.ListRefusals: [control.ListRefusals, sandbox.ListRefusals],
    control_api.ListQuestions: [control.ListQuestions],
    control_api.Grant: [control.Grant],
    control_api.Revoke: [control.Revoke],
    control_api.AddCredential: [control.AddCredential],
    sandbox_api.About: [sandbox.About],
    sandbox_api.LeaseRequest: [sandbox.LeaseRequest],
    sandbox_api.Preview: [sandbox.Preview],
    sandbox_api.RefusalsSince: [sandbox.RefusalsSince],
    sandbox_api.Observed: [sandbox.Observed],
    sandbox_api.Missed: [sandbox.Missed],
    sandbox_api.NewServers: [sandbox.NewServers],
    Delegate: [sandbox.Delegate],
}


@pytest.mark.parametrize("model", PAIRS, ids=lambda model: PAIRS[model][0].__name__)
def test_a_request_has_the_members_of_its_model(model):
    fields = model.model_fields
    required = {name for name, field in fields.items() if field.is_required() or name == "type"}
    for typed in PAIRS[model]:
        assert get_type_hints(typed).keys() == fields.keys()
        assert typed.__required_keys__ == required
    if "type" in fields:
        tags = {tag for typed in PAIRS[model] for tag in get_args(get_type_hints(typed)["type"])}
        assert tags == set(get_args(fields["type"].annotation))


def test_every_request_is_paired_with_a_model():
    paired = {typed for types in PAIRS.values() for typed in types}
    assert {*get_args(control.Request), *get_args(sandbox.Request)} <= paired


def fits(value, kind):
    origin, arguments = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        members = get_type_hints(kind)
        return kind.__required_keys__ <= value.keys() <= members.keys() and all(
            fits(each, members[name]) for name, each in value.items()
        )
    if origin in (Union, UnionType):
        return any(fits(value, each) for each in arguments)
    if origin is Literal:
        return value in arguments
    if origin is list:
        return isinstance(value, list) and all(fits(each, arguments[0]) for each in value)
    return isinstance(value, int | float if kind is float else kind)


def test_replies_have_their_declared_types(start, user):
    run = start("write a.txt uses=3", flags=["--ask"])
    cwd = str(user.project)
    inside = [
        ({"type": "run"}, sandbox.RunInfo),
        ({"type": "lease-request", "selection": "write a.txt", "cwd": cwd}, sandbox.LeaseReply),
        ({"type": "lease-request", "selection": "write b.txt", "cwd": cwd}, sandbox.LeaseReply),
        ({"type": "preview", "selection": "write a.txt", "cwd": cwd}, sandbox.PreviewAllowed),
        ({"type": "preview", "selection": "write b.txt", "cwd": cwd}, sandbox.PreviewDenied),
        ({"type": "grants"}, sandbox.GrantPage),
        ({"type": "leases"}, sandbox.GrantPage),
        ({"type": "refusals"}, sandbox.RefusalPage),
        ({"type": "refusals-since"}, sandbox.RecentRefusals),
        ({"type": "observed", "text": "hello"}, sandbox.Empty),
        (
            {"type": "missed", "failed": ["/srv/a"], "suspected": [], "listed": ["/"]},
            sandbox.OutsideView,
        ),
    ]
    requests, kinds = zip(*inside, strict=True)
    replies = list(zip(run.inquire(*requests), kinds, strict=True))
    run.begin("echo > c.txt")
    question = run.question()
    replies += [
        (run.ask("status"), control.Status),
        (run.ask("grants"), control.GrantPage),
        (run.ask("refusals"), control.RefusalPage),
        (run.ask("questions"), control.QuestionPage),
        (run.ask("answer", id=question["id"], choice="no"), control.AnswerReply),
        (run.give("write d.txt"), control.GrantsChanged),
        (run.ask("revoke"), control.GrantsChanged),
        (run.ask("revoke", id="g999"), control.Error),
    ]
    for reply, kind in replies:
        assert reply.get("items") != [], kind
        assert fits(reply, kind), (kind, reply)
