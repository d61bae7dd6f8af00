"""Reads GitHub's OpenAPI description from stdin, and prints what the tests need of each route."""

import json
import sys

description = json.load(sys.stdin)


def resolved(value):
    """With each reference replaced by its target, and `nullable` as JSON Schema writes it."""
    if isinstance(value, list):
        return [resolved(each) for each in value]
    if not isinstance(value, dict):
        return value
    if "$ref" in value:
        *_, section, name = value["$ref"].split("/")
        return resolved(description["components"][section][name])
    result = {key: resolved(each) for key, each in value.items()}
    return {"anyOf": [{"type": "null"}, result]} if result.pop("nullable", False) else result


def route(method, path, operation):
    parameters = resolved(operation.get("parameters", []))
    body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
    server = operation.get("servers", description["servers"])[0]
    return {
        "method": method.upper(),
        "path": path,
        "operation_id": operation["operationId"],
        "query": [each["name"] for each in parameters if each["in"] == "query"],
        "body_schema": resolved(body.get("schema")),
        "host": server["url"].removeprefix("https://"),
        "multi_segment": [each["name"] for each in parameters if each.get("x-multi-segment")],
        "statuses": sorted(int(status) for status in operation["responses"] if status.isdigit()),
    }


paths = description["paths"]
json.dump([route(m, path, each) for path in paths for m, each in paths[path].items()], sys.stdout)
