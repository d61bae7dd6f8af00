"""Makes one small request for each field that Codex's and Gemini CLI's own code can send.

Both hold fields that no Python SDK has. Pairs are as in `sdk_fields`.
"""

import json
import re
import subprocess

from pydantic.alias_generators import to_snake

from tests.agents.clients import MODULES
from tests.agents.sdk_fields import ANY_JSON, text_at

_NUMBERS = {"integer": 1, "number": 1.0, "boolean": True}


def run_codex(home, *arguments):
    (program,) = MODULES.glob("@openai/codex-linux-*/vendor/*/bin/codex")
    options = {"env": {"HOME": str(home)}, "cwd": home, "stdin": subprocess.DEVNULL}
    done = subprocess.run([program, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def codex_items(home):
    """From the JSON Schema that Codex prints of a conversation's items."""
    run_codex(home, "app-server", "generate-json-schema", "--experimental", "--out", "schema")
    file = home / "schema/v2/RawResponseItemCompletedNotification.json"
    definitions = json.loads(file.read_text())["definitions"]
    for path, item in of_schema(definitions["ResponseItem"], ".input", definitions):
        yield path, {"input": [item]}


def of_schema(schema, path, definitions=None):
    if schema is True:
        yield path, ANY_JSON
    elif "$ref" in schema:
        yield from of_schema(definitions[schema["$ref"].rpartition("/")[2]], path, definitions)
    elif members := [*schema.get("oneOf", ()), *schema.get("anyOf", ()), *schema.get("allOf", ())]:
        for member in members:
            if shared := schema.get("properties"):
                member = {**member, "properties": shared | member["properties"]}
            yield from of_schema(member, path, definitions)
    elif "enum" in schema:
        yield from ((f"{path}={value}", value) for value in schema["enum"])
    elif "properties" in schema:
        yield from _of_object(dict(schema["properties"]), path, definitions)
    elif "items" in schema:
        inner = of_schema(schema["items"], path, definitions)
        yield from ((where, [value]) for where, value in inner)
    elif "additionalProperties" in schema:
        inner = of_schema(schema["additionalProperties"], f"{path}.*", definitions)
        yield from ((where, {"chosen_freely": value}) for where, value in inner)
    else:
        kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
        for kind in set(kinds) - {"null"}:
            yield path, text_at(path) if kind == "string" else _NUMBERS[kind]


def _of_object(properties, path, definitions):
    base = {}
    if len(tags := properties.get("type", {}).get("enum", ())) == 1:
        del properties["type"]
        path, base = f"{path}<{tags[0]}>", {"type": tags[0]}
    yield path, base
    for key, schema in properties.items():
        for where, value in of_schema(schema, f"{path}.{key}", definitions):
            yield where, {**base, key: value}


class GeminiSource:
    """The bundle has no types. Its functions that build a request name each key, though."""

    _FUNCTION = re.compile(r"^function ([\w$]+)\(.*?^}", re.MULTILINE | re.DOTALL)
    # The SDK sets each key in a block of its own, where it may call another such function.
    _SETS = re.compile(r"setValueByPath\((\w+), (\[.*?\])", re.DOTALL)
    _CONVERTER = re.compile(r"(\w+ToMldev[\w$]*)\(")
    # Code Assist's return an object literal.
    _MEMBER = re.compile(r"^    (\w+)(?:: (toVertex\w+)?.*|,?)$", re.MULTILINE)

    def __init__(self):
        files = sorted((MODULES / "@google/gemini-cli/bundle").glob("chunk-*.js"))
        texts = (file.read_bytes() for file in files)
        source = next(text for text in texts if b"function toGenerateContentRequest(" in text)
        self._functions = {found[1]: found[0] for found in self._FUNCTION.finditer(source.decode())}

    def requests(self):
        for keys in (
            *self._sdk_keys("generateContentParametersToMldev"),
            *self._sdk_keys("countTokensParametersToMldev"),
            *self._literal_keys("toGenerateContentRequest"),
        ):
            path = "".join(f".{to_snake(key)}" for key in keys)
            value = text_at(path) if re.search(r"(uri|model|content)$", path) else {}
            for key in reversed(keys):
                value = {key: value}
            if keys[0] != "_url":
                yield path, value

    def _sdk_keys(self, function, here=(), parent=()):
        for block in self._functions[function].split("\n  const from")[1:]:
            if sets := self._SETS.search(block):
                keys = (*(parent if sets[1] == "parentObject" else here), *json.loads(sets[2]))
                yield keys
                if converter := self._CONVERTER.search(block):
                    yield from self._sdk_keys(converter[1], keys, here)

    def _literal_keys(self, function, here=()):
        for key, inner in self._MEMBER.findall(self._functions[function]):
            yield (*here, key)
            if inner:
                yield from self._literal_keys(inner, (*here, key))
