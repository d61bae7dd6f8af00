"""Validates and executes GraphQL documents against the published schema.

A field that the store lacks is null or empty. A mutation with no method here is only recorded.
"""

import functools

import graphql
from graphql import GraphQLError, get_named_type, get_nullable_type

from tests.support.github_mock.store import NOW, Change, Rejected, find, repository_of
from tests.support.github_published import graphql_schema

_BLANKS = {"Int": 0, "Float": 0.0, "Boolean": False, "DateTime": NOW, "GitTimestamp": NOW}
# Fields that pick one of a list by their arguments.
_PICKS = {
    "issue": ("issues",),
    "pullRequest": ("pullRequests",),
    "issueOrPullRequest": ("issues", "pullRequests"),
    "label": ("labels",),
    "milestone": ("milestones",),
    "release": ("releases",),
    "team": ("teams",),
}
# Mutations that only set fields of their target.
_SETS = {
    "closeIssue": {"state": "CLOSED"},
    "closePullRequest": {"state": "CLOSED"},
    "reopenIssue": {"state": "OPEN"},
    "reopenPullRequest": {"state": "OPEN"},
    "mergePullRequest": {"state": "MERGED"},
    "markPullRequestReadyForReview": {"isDraft": False},
    "convertPullRequestToDraft": {"isDraft": True},
    "enablePullRequestAutoMerge": {"autoMergeRequest": {"enabledAt": NOW}},
    "disablePullRequestAutoMerge": {"autoMergeRequest": None},
    "lockLockable": {"locked": True},
    "unlockLockable": {"locked": False},
    "resolveReviewThread": {"isResolved": True},
    "unresolveReviewThread": {"isResolved": False},
}


@functools.cache
def _checked(text):
    try:
        document = graphql.parse(text)
    except GraphQLError as error:
        return None, [error]
    # GitHub lets the branches of a union give one key different types, and gh relies on that.
    errors = graphql.validate(graphql_schema(), document)
    return document, [error for error in errors if "return conflicting types" not in error.message]


class GraphQLApi:
    def __init__(self, store, unpublished):
        self._store = store
        self._unpublished = unpublished

    def answer(self, request):
        document, errors = _checked(request.get("query", ""))
        if not errors:
            result = graphql.execute_sync(
                graphql_schema(),
                document,
                variable_values=request.get("variables"),
                operation_name=request.get("operationName"),
                field_resolver=self._resolve,
            )
            errors = result.errors or []
            if all(isinstance(error.original_error, Rejected) for error in errors):
                refusals = [{"type": "NOT_FOUND", **error.formatted} for error in errors]
                return {"data": result.data, **({"errors": refusals} if errors else {})}
        self._unpublished += [error.message for error in errors]
        return {"errors": [error.formatted for error in errors]}

    def _resolve(self, source, info, **arguments):
        name, kind = info.field_name, get_nullable_type(info.return_type)
        if info.parent_type.name == "Mutation":
            return self._mutate(name, arguments["input"], kind)
        if info.parent_type.name == "Query":
            value = self._root(name, arguments)
        elif arguments and name in _PICKS:
            value = _pick(source, name, arguments)
        elif name == "ref":
            refs = self._store.of(source, "Ref")
            wanted = arguments["qualifiedName"].removeprefix("refs/heads/")
            value = next((ref for ref in refs if ref["name"] == wanted), None)
        elif name in ("nodes", "edges") and source.get("_is_unbounded"):
            raise GraphQLError("You must provide a `first` or `last` value of at most 100.")
        elif name == "autoMergeRequest" and arguments.get("includeStack"):
            value = source.get("stackAutoMergeRequest")
        elif name == "closed":
            value = source.get("state") != "OPEN"
        else:
            value = source.get(name)
        if getattr(kind, "name", "").endswith("Connection"):
            return _connection(value or [], arguments)
        if value is None and graphql.is_non_null_type(info.return_type):
            return _blank(kind)
        return value

    def _root(self, name, arguments):
        store = self._store
        match name:
            case "viewer":
                return store.viewer
            case "repository":
                return store.repository(f"{arguments['owner']}/{arguments['name']}")
            case "node":
                return self._node(arguments["id"])
            case "nodes":
                return [self._node(each) for each in arguments["ids"]]
            case "user":
                return find(store.users, login=arguments["login"])
            case "organization" | "repositoryOwner":
                return find(store.organizations + store.users, login=arguments["login"])
            case "search":
                return store.search_issues(arguments["query"])
            case "rateLimit":
                return {"limit": 5000, "remaining": 5000}
        return None

    def _node(self, node_id):
        if node_id not in self._store.nodes:
            raise Rejected(f"Could not resolve to a node with the global id of '{node_id}'")
        return self._store.nodes[node_id]

    def _mutate(self, name, given, payload):
        kind = get_named_type(graphql_schema().mutation_type.fields[name].args["input"].type)
        named = [self._node(each) for each in _ids(given, kind)]
        target = named[0] if named else self._store.viewer
        made = self._apply(name, target, given)
        label = f"{target['__typename']} {target.get('number', target['id'])}"
        repositories = (each["nameWithOwner"] for each in map(repository_of, named) if each)
        for repository in dict.fromkeys(repositories) or [None]:
            self._store.changes.append(Change(repository, name, label, given))
        answer = {"clientMutationId": given.get("clientMutationId"), "actor": self._store.viewer}
        for key, field in payload.fields.items():
            fitting = [each for each in (target, made) if each and _is_a(each, field.type)]
            if key.endswith("Edge") and made:
                answer[key] = {"node": made}
            elif fitting:
                answer[key] = fitting[0]
        return answer

    def _apply(self, name, target, given):
        """Returns the node that the mutation made, if any."""
        store, body = self._store, given.get("body")
        match name, target["__typename"]:
            case "createIssue", "Repository":
                return self._edit(store.add_issue(target, given["title"]), given)
            case "createPullRequest", "Repository":
                refs = given["headRefName"], given["baseRefName"]
                draft = bool(given.get("draft"))
                return store.add_pull(target, given["title"], body, *refs, isDraft=draft)
            case "createLabel", "Repository":
                return store.add_label(target, given["name"], given["color"])
            case "addComment", "Issue" | "PullRequest":
                return store.add_comment(target, body)
            case "addPullRequestReview", "PullRequest":
                return store.add_review(target, body, given.get("event"))
            case "addPullRequestReviewThread", _:
                return store.add_thread(target.get("pullRequest", target), body)
            case "addPullRequestReviewThreadReply", _:
                return store.add_reply(self._node(given["pullRequestReviewThreadId"]), body)
            case "addLabelsToLabelable", _:
                added = [self._node(each) for each in given.get("labelIds") or ()]
                target["labels"] += [each for each in added if each not in target["labels"]]
            case "removeLabelsFromLabelable", _:
                target["labels"] = [x for x in target["labels"] if x["id"] not in given["labelIds"]]
            case "replaceActorsForAssignable", _:
                users = [find(store.users, login=each) for each in given.get("actorLogins") or ()]
                target["assignees"] = users + [self._node(x) for x in given.get("actorIds") or ()]
            case _ if name.startswith("update"):
                self._edit(target, given)
            case _:
                target.update(_SETS.get(name, {}))
        return None

    def _edit(self, node, given):
        for key, value in given.items():
            if key in ("title", "body", "state", "baseRefName") and value is not None:
                node[key] = value
            elif key in ("labelIds", "assigneeIds") and value is not None:
                node[key.replace("Ids", "s")] = [self._node(each) for each in value]
            elif key == "milestoneId":
                node["milestone"] = value and self._node(value)
        return node


def _pick(source, name, arguments):
    try:
        return find((node for key in _PICKS[name] for node in source[key]), **arguments)
    except Rejected:
        if "number" in arguments:
            raise Rejected(f"Could not resolve to {name} {arguments['number']}.") from None
        return None


def _ids(value, kind):
    """Every node id in an input, with the required ones first."""
    kind = get_named_type(kind)
    if isinstance(value, list):
        return [found for each in value for found in _ids(each, kind)]
    if isinstance(value, dict):
        keys = sorted(value, key=lambda key: not graphql.is_required_input_field(kind.fields[key]))
        return [found for key in keys for found in _ids(value[key], kind.fields[key].type)]
    return [value] if value and kind.name == "ID" else []


def _is_a(node, kind):
    schema, kind = graphql_schema(), get_nullable_type(kind)
    own = schema.type_map[node["__typename"]]
    return own is kind or (graphql.is_abstract_type(kind) and schema.is_sub_type(kind, own))


def _blank(kind):
    if graphql.is_list_type(kind):
        return []
    if graphql.is_enum_type(kind):
        return "NONE" if "NONE" in kind.values else next(iter(kind.values))
    if graphql.is_scalar_type(kind):
        return _BLANKS.get(kind.name, "")
    if graphql.is_abstract_type(kind):
        kind = graphql_schema().get_possible_types(kind)[0]
    return {"__typename": kind.name}


def _connection(nodes, arguments):
    for argument, key in (("states", "state"), ("headRefName",) * 2, ("baseRefName",) * 2):
        if wanted := arguments.get(argument):
            wanted = wanted if isinstance(wanted, list) else [wanted]
            nodes = [node for node in nodes if node[key] in wanted]
    if (arguments.get("orderBy") or {}).get("direction") == "DESC":
        nodes = nodes[::-1]
    size = arguments.get("first") or arguments.get("last") or 0
    start = max(0, len(nodes) - size) if arguments.get("last") else int(arguments.get("after") or 0)
    page, end = nodes[start : start + size], min(start + size, len(nodes))
    return {
        "_is_unbounded": not 0 < size <= 100,
        "nodes": page,
        "edges": [{"node": node, "cursor": str(start + n)} for n, node in enumerate(page, 1)],
        "pageInfo": {"hasNextPage": end < len(nodes), "endCursor": str(end)},
        "totalCount": len(nodes),
        "issueCount": len(nodes),
    }
