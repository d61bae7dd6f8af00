"""The record types, the published schema and the stored journals agree."""

import json
from typing import get_args, get_type_hints, is_typeddict

from enforcer.journal import events, store
from enforcer.protocol.messages import OutcomeEvent
from enforcer.protocol.processes import Process
from tests.journal import sample

ENVELOPE = {"seq", "time", "run", "hash", "signature", "format", "host", "key"}
JSON_TYPES = {str: "string", int: "integer", float: "number", list: "array", dict: "object"}


def types_of(event):
    return [
        each for each in get_args(events.Event) if event in get_args(get_type_hints(each)["event"])
    ]


def test_the_types_have_exactly_the_members_of_the_schema():
    typed = {name for each in get_args(events.Event) for name in get_type_hints(each)}
    assert typed | ENVELOPE == set(sample.SCHEMA["properties"])
    nested = {"field": events.Field, "witness": events.Witness, "process": Process}
    for name, each in nested.items():
        assert set(get_type_hints(each)) == set(sample.SCHEMA["$defs"][name]["properties"])


def test_a_member_has_the_type_that_the_schema_gives_it():
    compared = set()
    for each in get_args(events.Event):
        for name, hint in get_type_hints(each).items():
            hint = get_args(hint)[0] if type(None) in get_args(hint) else hint
            plain = dict if is_typeddict(hint) else getattr(hint, "__origin__", hint)
            if plain in JSON_TYPES and (wanted := sample.SCHEMA["properties"][name].get("type")):
                assert JSON_TYPES[plain] == wanted, (each, name)
                compared.add(name)
    assert {"uid", "ttl", "fields", "samples", "cause"} <= compared


def test_what_the_schema_requires_of_an_event_its_type_requires():
    rules = [rule for rule in sample.SCHEMA["allOf"] if "event" in rule["if"]["properties"]]
    assert rules
    for rule in rules:
        condition = rule["if"]["properties"]["event"]
        for event in condition.get("enum") or [condition["const"]]:
            assert types_of(event)
            for each in types_of(event):
                assert set(rule["then"].get("required", ())) - ENVELOPE <= each.__required_keys__


def test_the_manual_lists_exactly_the_typed_events():
    hints = [get_type_hints(each)["event"] for each in get_args(events.Event)]
    typed = {name for hint in hints for name in get_args(hint)}
    manual = (sample.FORMAT_1.parents[2] / "docs/journal.md").read_text()
    table = manual.partition("| event | meaning |")[2].partition("\n\n")[0].splitlines()[2:]
    assert {name.strip("` ") for row in table for name in row.split("|")[1].split(",")} == typed
    assert set(get_args(get_type_hints(events.Outcome)["event"])) == set(get_args(OutcomeEvent))


def test_the_ledger_writes_the_members_of_format_1_in_their_order(state):
    def shapes(path):
        records = map(json.loads, path.read_text().splitlines())
        return [
            (each["event"], list(each), [list(field) for field in each.get("fields", {}).values()])
            for each in records
            if each.get("operation") != "github.issue.finish"  # a grant that is newer
        ]

    journal = sample.steered(state)
    journal.close(status=0)
    stored = shapes(sample.FORMAT_1 / "steered" / store.JOURNAL)
    assert shapes(journal.directory / store.JOURNAL) == stored
