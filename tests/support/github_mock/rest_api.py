"""Answers the routes of the published REST description, and checks JSON bodies against it.

A write with no case here is only recorded. A read with no case gets a 501.
"""

import base64
import functools
import io
import re
import zipfile
from urllib.parse import parse_qsl, unquote, urlencode

import jsonschema

from tests.support.github_mock.rest_views import API, view
from tests.support.github_mock.store import FILES, NOW, Change, Rejected, find
from tests.support.github_published import rest_routes
from tests.support.servers import Reply

# Where GitHub redirects a download.
RUN_LOGS = "results-receiver.actions.githubusercontent.com"
BLOBS = "productionresultssa0.blob.core.windows.net"
ASSETS = "release-assets.githubusercontent.com"
ARCHIVES = "codeload.github.com"
STORAGE_HOSTS = (RUN_LOGS, BLOBS, ASSETS, ARCHIVES)

_DIFF = b"diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n-a\n+b\n"
_CHANGED = [{"filename": "a", "status": "modified", "patch": "@@ -1 +1 @@\n-a\n+b"}]
# Path parameters that name a node: its types, and the key to compare.
_NAMED = {
    "issue_number": (("Issue", "PullRequest"), "number"),
    "pull_number": (("PullRequest",), "number"),
    "milestone_number": (("Milestone",), "number"),
    "review_id": (("PullRequestReview",), "databaseId"),
    "release_id": (("Release",), "databaseId"),
    "tag": (("Release",), "tagName"),
    "asset_id": (("ReleaseAsset",), "databaseId"),
    "run_id": (("WorkflowRun",), "databaseId"),
    "artifact_id": (("WorkflowRun",), "databaseId"),
    "job_id": (("CheckRun",), "databaseId"),
    "check_run_id": (("CheckRun",), "databaseId"),
}
_SHOWS_TARGET = re.compile(
    r"(repos|issues|pulls)/get(-comment|-review|-review-comment|-milestone|-release|-release-by-tag)?"
    r"|actions/get-(workflow|workflow-run-attempt|job-for-workflow-run)|checks/get"
)
_LISTS = {
    "issues/list-comments": "comments",
    "issues/list-labels-for-repo": "labels",
    "issues/list-labels-on-issue": "labels",
    "issues/list-milestones": "milestones",
    "issues/list-assignees": "assignableUsers",
    "pulls/list": "pullRequests",
    "pulls/list-reviews": "reviews",
    "repos/list-collaborators": "assignableUsers",
    "repos/list-releases": "releases",
    "repos/list-release-assets": "releaseAssets",
}


@functools.cache
def _patterns():
    def pattern(route):
        def parameter(match):
            value = ".+" if match[1] in route.multi_segment else "[^/]+"
            return f"(?P<{match[1].replace('-', '_')}>{value})"

        return re.sub(r"\{([\w-]+)\}", parameter, route.path.replace(".", r"\."))

    # A fixed word wins over a parameter, as in /releases/latest.
    routes = sorted(
        rest_routes(), key=lambda r: [part.count("{") for part in r.path.split("/")] + [9]
    )
    return [(route, route.path.partition("{")[0], pattern(route)) for route in routes]


def route_for(method, host, path):
    """The published route and its parameters, or None."""
    for route, start, pattern in _patterns():
        is_candidate = (route.method, route.host) == (method, host) and path.startswith(start)
        if is_candidate and (match := re.fullmatch(pattern, path)):
            return route, {key: unquote(value) for key, value in match.groupdict().items()}
    return None


class RestApi:
    def __init__(self, store, unpublished):
        self.downloads = {}  # by host and target
        self._store = store
        self._unpublished = unpublished

    def answer(self, seen, host):
        try:
            return self._answer(seen, host)
        except Rejected as problem:
            return Reply(problem.status, {"message": str(problem)})

    def _answer(self, seen, host):
        path, method = seen.path, seen.method.replace("HEAD", "GET")
        # Not in the description, but GitHub's own links and redirects lead here.
        if numbered := re.fullmatch(r"/repositories/([0-9]+)(/.*)?", path):
            repository = find(self._store.repositories.values(), databaseId=numbered[1])
            path = f"/repos/{repository['nameWithOwner']}{numbered[2] or ''}"
        if not (found := route_for(method, host, path)):
            self._unpublished.append(f"{method} {host}{path}")
            raise Rejected
        route, parameters = found
        repository, below = None, path
        if route.path.startswith("/repos/"):
            name = f"{parameters['owner']}/{parameters['repo']}"
            repository = self._store.repository(name)
            below = "".join(f"/{part}" for part in path.split("/")[4:])
            if repository["nameWithOwner"].lower() != name.lower():
                return _moved(seen, host, repository, below)
        target = repository and self._target(repository, route, parameters)
        given = dict(parse_qsl(seen.query))
        if method == "GET":
            answer = self._read(route.operation_id, target, parameters | given, seen)
            if isinstance(answer, list):
                return _page(answer, given, repository, below)
            return answer if isinstance(answer, Reply) else Reply(200, answer)
        given = self._body(route, seen) if route.body_schema else given
        made = self._write(route.operation_id, target, given, seen)
        if route.operation_id != "repos/generate-release-notes":
            name = repository and repository["nameWithOwner"]
            self._store.changes.append(Change(name, route.operation_id, below, given))
        status = route.statuses[0]
        return Reply(status, b"" if status == 204 else made)

    def _body(self, route, seen):
        try:
            body = seen.json() if seen.body else {}
            jsonschema.Draft4Validator(route.body_schema).validate(body)
        except (ValueError, jsonschema.ValidationError) as problem:
            self._unpublished.append(f"{route.operation_id}: {str(problem).splitlines()[0]}")
            raise Rejected("Invalid request", 422) from None
        # GitHub ignores a key that it does not know.
        unknown = set(body) - route.body_keys if isinstance(body, dict) else ()
        self._unpublished += [f"{route.operation_id}: the key {key}" for key in sorted(unknown)]
        return body

    def _target(self, repository, route, parameters):
        """The last node that the path names. An id from another repository is not found."""
        comment = "PullRequestReviewComment" if "/pulls/" in route.path else "IssueComment"
        named = {**_NAMED, "comment_id": ((comment,), "databaseId")}
        target = repository
        for name, value in parameters.items():
            if name == "workflow_id":
                wanted = {} if value == "ci.yml" else {"databaseId": value}
                target = find(self._store.of(repository, "Workflow"), **wanted)
            elif name in named:
                kinds, key = named[name]
                nodes = (node for kind in kinds for node in self._store.of(repository, kind))
                target = find(nodes, **{key: value})
        return target

    def _read(self, operation, target, given, seen):
        store, accept = self._store, seen.headers.get("accept", "")
        repository = target and target.get("repository", target)
        log = f"{NOW} a test failed in {repository and repository['nameWithOwner']}\n"
        match operation:
            case "meta/root" | "meta/get" | "rate-limit/get":
                return {}
            case "users/get-authenticated":
                return view(store.viewer)
            case "users/get-by-username":
                return view(find(store.users + store.organizations, login=given["username"]))
            case "pulls/get" if accept.endswith((".diff", ".patch")):
                return Reply(200, _DIFF, {"Content-Type": "text/plain"})
            case _ if _SHOWS_TARGET.fullmatch(operation):
                return view(target)
            case _ if operation in _LISTS:
                return view(target[_LISTS[operation]])
            case "issues/list-for-repo":
                return view(target["issues"] + target["pullRequests"])
            case "issues/get-label":
                return view(find(target["labels"], name=given["name"]))
            case "pulls/list-review-comments":
                return view([c for thread in target["reviewThreads"] for c in thread["comments"]])
            case "pulls/list-files":
                return _CHANGED
            case "pulls/list-commits" | "repos/list-commits":
                return view([repository["_commit"]])
            case "repos/get-commit":
                return view(repository["_commit"])
            case "repos/compare-commits" | "repos/compare-commits-with-basehead":
                return {"status": "ahead", "ahead_by": 1, "files": _CHANGED}
            case "repos/get-readme" | "repos/get-content":
                return _file(given.get("path", "README.md"), accept)
            case "repos/get-latest-release":
                return view(target["latestRelease"])
            case "repos/get-release-asset" if accept.startswith("application/octet-stream"):
                return self._redirect(ASSETS, target["_content"])
            case "repos/get-release-asset":
                return view(target)
            case "repos/download-zipball-archive":
                return self._redirect(ARCHIVES, _zip(FILES))
            case "actions/list-repo-workflows":
                return _counted("workflows", view(store.of(repository, "Workflow")))
            case "actions/list-workflow-runs" | "actions/list-workflow-runs-for-repo":
                return _counted("workflow_runs", view(store.of(repository, "WorkflowRun")))
            case "actions/get-workflow-run":
                shown = view(target)
                if target.get("_ends_when_seen"):
                    for node in (target, *target["checkSuite"]["checkRuns"]):
                        node.update(status="COMPLETED", conclusion="SUCCESS")
                return shown
            case (
                "actions/list-jobs-for-workflow-run" | "actions/list-jobs-for-workflow-run-attempt"
            ):
                return _counted("jobs", view(target["checkSuite"]["checkRuns"]))
            case "checks/list-for-ref":
                return _counted("check_runs", view(store.of(repository, "CheckRun")))
            case "checks/list-annotations":
                return [{"message": "It failed", "path": "a", "annotation_level": "failure"}]
            case (
                "actions/download-workflow-run-logs" | "actions/download-workflow-run-attempt-logs"
            ):
                logs = {"0_test.txt": log, "test/1_Run tests.txt": log}
                return self._redirect(RUN_LOGS, _zip(logs))
            case "actions/download-job-logs-for-workflow-run":
                return self._redirect(BLOBS, log.encode())
            case "actions/list-workflow-run-artifacts":
                url = f"{view(repository)['url']}/actions/artifacts/{target['databaseId']}/zip"
                return _counted("artifacts", [{"name": "report", "archive_download_url": url}])
            case "actions/download-artifact":
                return self._redirect(BLOBS, _zip({"report.txt": log}))
            case "actions/get-repo-public-key":
                return {"key_id": "1", "key": base64.b64encode(bytes(range(32))).decode()}
            case "actions/list-repo-secrets":
                return _counted("secrets", [{"name": "DEPLOY_KEY", "updated_at": NOW}])
            case "repos/list-webhooks":
                return [{"id": 1, "config": {"url": "https://hooks.example/secret"}}]
            case "search/issues-and-pull-requests":
                return _counted("items", view(store.search_issues(given["q"])))
            case "search/commits":
                return _counted("items", [view(r["_commit"]) for r in store.search(given["q"])])
            case "search/code":
                found = [{"path": "a", "repository": view(r)} for r in store.search(given["q"])]
                matches = [{"fragment": "a", "matches": [{"text": "a", "indices": [0, 1]}]}]
                return _counted("items", [each | {"text_matches": matches} for each in found])
            case "search/repos":
                return _counted("items", view(store.search(given["q"])))
        raise Rejected(f"the mock has no data for {operation}", 501)

    def _write(self, operation, target, given, seen):
        store = self._store
        body = given.get("body") if isinstance(given, dict) else None
        match operation:
            case "issues/create":
                return view(self._edit(store.add_issue(target, given["title"]), given))
            case "pulls/create":
                refs = given["head"], given["base"]
                return view(store.add_pull(target, given.get("title", ""), body, *refs))
            case (
                "issues/update"
                | "pulls/update"
                | "issues/update-comment"
                | "pulls/update-review-comment"
            ):
                return view(self._edit(target, given))
            case "issues/create-comment":
                return view(store.add_comment(target, body))
            case "issues/create-label":
                return view(store.add_label(target, given["name"], given.get("color")))
            case "issues/add-labels":
                names = given["labels"] if isinstance(given, dict) else given
                had = [label["name"] for label in target["labels"]]
                return view(self._edit(target, {"labels": [*had, *names]})["labels"])
            case "pulls/create-review":
                return view(store.add_review(target, body, given.get("event")))
            case "pulls/create-review-comment":
                return view(store.add_thread(target, body, given.get("path"))["comments"][0])
            case "pulls/create-reply-for-review-comment":
                return view(store.add_reply(target["_thread"], body))
            case "pulls/merge":
                target["state"] = "MERGED"
                return {"merged": True}
            case "repos/create-release":
                tag, draft = given["tag_name"], given.get("draft", False)
                return view(store.add_release(target, tag, given.get("name", ""), body, draft))
            case "repos/update-release":
                target.update(isDraft=given.get("draft", target["isDraft"]))
                return view(target)
            case "repos/upload-release-asset":
                return view(store.add_asset(target, given["name"], seen.body))
            case "repos/generate-release-notes":
                return {"name": given["tag_name"], "body": "What changed"}
        return {}

    def _edit(self, node, given):
        node.update({key: given[key] for key in ("title", "body") if key in given})
        if "state" in given:
            node["state"] = given["state"].upper()
        if "labels" in given:
            labels = node["repository"]["labels"]
            node["labels"] = [find(labels, name=name) for name in dict.fromkeys(given["labels"])]
        if "assignees" in given:
            node["assignees"] = [find(self._store.users, login=x) for x in given["assignees"]]
        return node

    def _redirect(self, host, content):
        target = f"/download/{len(self.downloads)}?sig=made%2Bup%3D"
        self.downloads[host, target] = content
        return Reply(302, b"", {"Location": f"https://{host}{target}"})


def _moved(seen, host, repository, below):
    url = f"https://{host}/repositories/{repository['databaseId']}{below}"
    url += f"?{seen.query}" if seen.query else ""
    status = 301 if seen.method in ("GET", "HEAD") else 307
    return Reply(status, {"message": "Moved Permanently", "url": url}, {"Location": url})


def _page(items, query, repository, below):
    size, number = int(query.get("per_page", 30)), int(query.get("page", 1))
    following = urlencode(query | {"page": number + 1})
    link = f'<{API}/repositories/{repository["databaseId"]}{below}?{following}>; rel="next"'
    headers = {"Link": link} if size * number < len(items) else {}
    return Reply(200, items[size * (number - 1) : size * number], headers)


def _counted(key, items):
    return {"total_count": len(items), key: items}


def _file(path, accept):
    if path not in FILES:
        raise Rejected
    if "raw" in accept:
        return Reply(200, FILES[path].encode())
    content = base64.b64encode(FILES[path].encode()).decode()
    return {"name": path.rpartition("/")[2], "path": path, "encoding": "base64", "content": content}


def _zip(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return packed.getvalue()
