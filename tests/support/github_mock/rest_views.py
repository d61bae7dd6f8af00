"""Nodes as the REST API shows them."""

from tests.support.github_mock.store import NOW, repository_of

API = "https://api.github.com"
_DATES = {"created_at": NOW, "updated_at": NOW}


def view(node):
    if isinstance(node, list):
        return [view(each) for each in node]
    repository = repository_of(node)
    base = repository and f"{API}/repos/{repository['nameWithOwner']}"
    common = {
        "id": node["databaseId"],
        "node_id": node["id"],
        "html_url": node.get("url"),
        **_DATES,
    }
    return common | _VIEWS[node["__typename"]](node, base)


def _account(node, base):
    return {"login": node["login"], "type": node["__typename"], "email": node.get("email")}


def _repository(node, base):
    return {
        "name": node["name"],
        "full_name": node["nameWithOwner"],
        "owner": view(node["owner"]),
        "description": node["description"],
        "default_branch": "main",
        "private": True,
        "url": base,
    }


def _text(node, base):
    return {"body": node["body"], "user": view(node["author"])}


def _review(node, base):
    return _text(node, base) | {"state": node["state"]}


def _issue(node, base):
    return _text(node, base) | {
        "number": node["number"],
        "title": node["title"],
        "state": "open" if node["state"] == "OPEN" else "closed",
        "labels": view(node["labels"]),
        "assignees": view(node["assignees"]),
        "repository_url": base,
    }


def _pull(node, base):
    return _issue(node, base) | {
        "pull_request": {"html_url": node["url"]},
        "head": {"ref": node["headRefName"], "sha": node["headRefOid"]},
        "base": {"ref": node["baseRefName"]},
        "draft": node["isDraft"],
    }


def _label(node, base):
    return {key: node[key] for key in ("name", "color", "description")}


def _milestone(node, base):
    return {"number": node["number"], "title": node["title"]}


def _commit(node, base):
    person = {"name": "Someone", "date": NOW}
    commit = {"message": node["message"], "author": person, "committer": person}
    return {"sha": node["oid"], "commit": commit, "repository": view(node["repository"])}


def _release(node, base):
    url = f"{base}/releases/{node['databaseId']}"
    return {
        "tag_name": node["tagName"],
        "name": node["name"],
        "body": node["description"],
        "draft": node["isDraft"],
        "published_at": NOW,
        "assets": view(node["releaseAssets"]),
        "url": url,
        "upload_url": url.replace("//api.", "//uploads.") + "/assets{?name,label}",
        "tarball_url": f"{base}/tarball/{node['tagName']}",
        "zipball_url": f"{base}/zipball/{node['tagName']}",
    }


def _asset(node, base):
    url = f"{base}/releases/assets/{node['databaseId']}"
    page = node["release"]["url"].replace("/tag/", "/download/") + f"/{node['name']}"
    shown = {"name": node["name"], "size": node["size"], "state": "uploaded"}
    return {**shown, "url": url, "browser_download_url": page}


def _workflow(node, base):
    return {"name": node["name"], "path": ".github/workflows/ci.yml", "state": "active"}


def _progress(node):
    conclusion = node["conclusion"] and node["conclusion"].lower()
    return {"status": node["status"].lower(), "conclusion": conclusion}


def _run(node, base):
    url, commit = f"{base}/actions/runs/{node['databaseId']}", node["checkSuite"]["commit"]
    return _progress(node) | {
        "name": node["workflow"]["name"],
        "workflow_id": node["workflow"]["databaseId"],
        "display_title": commit["message"],
        "event": node["event"],
        "head_branch": "fix",
        "head_sha": commit["oid"],
        "head_commit": {"message": commit["message"]},
        "head_repository": view(node["repository"]),
        "run_attempt": 1,
        "run_started_at": NOW,
        "url": url,
        "jobs_url": f"{url}/jobs",
    }


def _job(node, base):
    times = {"started_at": NOW, "completed_at": NOW}
    return _progress(node) | {
        "name": node["name"],
        "run_id": node["_run"]["databaseId"],
        "html_url": node["detailsUrl"],
        "steps": [{"name": "Run tests", "number": 1, **_progress(node), **times}],
        **times,
    }


_VIEWS = {
    "User": _account,
    "Organization": _account,
    "Repository": _repository,
    "Issue": _issue,
    "PullRequest": _pull,
    "IssueComment": _text,
    "PullRequestReview": _review,
    "PullRequestReviewComment": _text,
    "Label": _label,
    "Milestone": _milestone,
    "Commit": _commit,
    "Release": _release,
    "ReleaseAsset": _asset,
    "Workflow": _workflow,
    "WorkflowRun": _run,
    "CheckRun": _job,
}
