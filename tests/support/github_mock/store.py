"""The mock's data. A node is a dict keyed by GraphQL's field names, and a connection a list."""

import base64
import itertools
import re
from typing import NamedTuple

NOW = "2020-01-01T00:00:00Z"
VIEWER = "someone"
HEAD_OID = "a" * 40
FILES = {"README.md": "# Read me\n", "a": "a\n", ".github/workflows/ci.yml": "on: push\n"}
_ID_PREFIXES = {"IssueComment": "IC", "PullRequestReviewComment": "PRRC", "Label": "LA"}


class Change(NamedTuple):
    repository: str | None
    what: str  # a mutation's name, or a REST operationId
    target: str  # a node's type and number or id, or a REST path below the repository
    given: object


class Rejected(Exception):
    """What GitHub would refuse. The status is for REST."""

    def __init__(self, message="Not Found", status=404):
        super().__init__(message)
        self.status = status


def find(nodes, **wanted):
    for node in nodes:
        if all(str(node.get(key)).lower() == str(value).lower() for key, value in wanted.items()):
            return node
    raise Rejected


def repository_of(node):
    if node["__typename"] == "Repository":
        return node
    return node.get("repository")


class Store:
    """Each repository starts alike, but with ids of its own.

    Issues 1 (open) and 4 (closed); pull requests 2 (open, reviewed, behind its base), 3 (a draft,
    blocked) and 5 (closed); runs that failed, are running, and end once they are looked at.
    """

    def __init__(self, names):
        self.nodes = {}
        self.changes = []
        self.repositories = {}  # by each name that one ever had
        self._ids = itertools.count(1001)
        self.users = [self._add_account("User", login) for login in (VIEWER, "reviewer", "other")]
        self.viewer = self.users[0]
        self.viewer["email"] = "private@mail.example"
        self.organizations = [self._add_organization(name.split("/")[0]) for name in names]
        for name, owner in zip(names, self.organizations, strict=True):
            self._fill(self._add_repository(name, owner))

    def add(self, kind, **fields):
        number = next(self._ids)
        prefix = _ID_PREFIXES.get(kind) or "".join(filter(str.isupper, kind))
        node_id = f"{prefix}_kwDO{base64.urlsafe_b64encode(b'%06d' % number).decode()}"
        ids = {"id": node_id, "databaseId": number, "fullDatabaseId": str(number)}
        self.nodes[node_id] = {"__typename": kind, **ids, **fields}
        return self.nodes[node_id]

    def of(self, repository, kind):
        return [
            node
            for node in self.nodes.values()
            if node["__typename"] == kind and repository_of(node) is repository
        ]

    def repository(self, name):
        if name.lower() not in self.repositories:
            raise Rejected(f"Could not resolve to a Repository with the name '{name}'.")
        return self.repositories[name.lower()]

    def rename(self, old, new):
        repository = self.repositories[new.lower()] = self.repository(old)
        before, after = repository["url"], f"https://github.com/{new}"
        for node in self.nodes.values():
            if repository_of(node) is repository and "url" in node:
                node["url"] = node["url"].replace(before, after, 1)
        owner, name = new.split("/")
        if owner != repository["owner"]["login"]:
            repository["owner"] = self._add_organization(owner)
        repository.update(name=name, nameWithOwner=new, sshUrl=f"git@github.com:{new}.git")

    def search(self, query):
        """The repositories that a search covers: those it names, unless it leaves them."""
        words = query.replace("(", " ").replace(")", " ").replace('"', "").split()
        named = [word[5:].lower() for word in words if word.startswith("repo:")]
        has_choice = "OR" in re.sub(r"\([^()]*\)", "", query).split()
        is_wide = not named or has_choice or any(w.startswith(("org:", "user:")) for w in words)
        return [
            node
            for node in self.nodes.values()
            if node["__typename"] == "Repository"
            and (is_wide or node["nameWithOwner"].lower() in named)
        ]

    def search_issues(self, query):
        words = query.replace("type:", "is:").replace("state:", "is:").split()
        kinds = [
            k
            for k, other in (("issues", "pr"), ("pullRequests", "issue"))
            if f"is:{other}" not in words
        ]
        found = [item for each in self.search(query) for kind in kinds for item in each[kind]]
        return [item for item in found if "is:open" not in words or item["state"] == "OPEN"]

    def add_issue(self, repository, title, body="", **fields):
        return self._add_numbered(repository, "Issue", "issues", "issues", title, body, fields)

    def add_pull(self, repository, title, body, head, base="main", **fields):
        fields = {
            "headRefName": head,
            "headRefOid": HEAD_OID,
            "headRef": self._add_ref(repository, head),
            "baseRefName": base,
            "baseRef": self._add_ref(repository, base),
            "headRepository": repository,
            "headRepositoryOwner": repository["owner"],
            "commits": [self.add("PullRequestCommit", commit=repository["_commit"])],
            "files": [{"path": "a", "additions": 1, "deletions": 1, "changeType": "MODIFIED"}],
            "mergeable": "MERGEABLE",
            "mergeStateStatus": "CLEAN",
            "isDraft": False,
            **{key: [] for key in ("reviews", "reviewThreads", "reviewRequests")},
            **fields,
        }
        pull = self._add_numbered(
            repository, "PullRequest", "pullRequests", "pull", title, body, fields
        )
        pull["latestReviews"] = pull["reviews"]
        return pull

    def add_comment(self, subject, body, author=None):
        comment = self._add_text("IssueComment", subject, "issuecomment-", body, author)
        # For a comment on a pull request, `issue` is that pull request seen as an issue.
        is_pull = subject["__typename"] == "PullRequest"
        comment.update(issue=subject, pullRequest=subject if is_pull else None)
        subject["comments"].append(comment)
        return comment

    def add_review(self, pull, body, event, author=None):
        states = {
            "APPROVE": "APPROVED",
            "REQUEST_CHANGES": "CHANGES_REQUESTED",
            "COMMENT": "COMMENTED",
        }
        review = self._add_text("PullRequestReview", pull, "pullrequestreview-", body, author)
        review.update(pullRequest=pull, state=states.get(event, "PENDING"), submittedAt=NOW)
        pull["reviews"].append(review)
        return review

    def add_thread(self, pull, body, path="a", author=None):
        where = {"repository": pull["repository"], "pullRequest": pull, "path": path, "line": 1}
        thread = self.add("PullRequestReviewThread", **where, comments=[], isResolved=False)
        pull["reviewThreads"].append(thread)
        self.add_reply(thread, body, author)
        return thread

    def add_reply(self, thread, body, author=None):
        pull = thread["pullRequest"]
        comment = self._add_text("PullRequestReviewComment", pull, "discussion_r", body, author)
        comment.update(pullRequest=pull, path=thread["path"], _thread=thread)
        thread["comments"].append(comment)
        return comment

    def add_label(self, repository, name, color="ededed", description=""):
        label = self.add(
            "Label", repository=repository, name=name, color=color, description=description
        )
        repository["labels"].append(label)
        return label

    def add_release(self, repository, tag, name="", body="", draft=False):
        release = self.add(
            "Release",
            repository=repository,
            tagName=tag,
            name=name,
            description=body,
            isDraft=draft,
            publishedAt=NOW,
            url=f"{repository['url']}/releases/tag/{tag}",
            releaseAssets=[],
        )
        repository["releases"].append(release)
        return release

    def add_asset(self, release, name, content):
        where = {"repository": release["repository"], "release": release}
        asset = self.add("ReleaseAsset", **where, name=name, size=len(content), _content=content)
        release["releaseAssets"].append(asset)
        return asset

    def add_run(self, workflow, status, conclusion=None):
        repository = workflow["repository"]
        shared = {"repository": repository, "status": status, "conclusion": conclusion}
        suite = self.add("CheckSuite", **shared, commit=repository["_commit"])
        run = self.add("WorkflowRun", **shared, workflow=workflow, checkSuite=suite, event="push")
        run["url"] = f"{repository['url']}/actions/runs/{run['databaseId']}"
        job = self.add("CheckRun", **shared, checkSuite=suite, name="test", startedAt=NOW)
        job.update(completedAt=NOW, detailsUrl=f"{run['url']}/job/{job['databaseId']}", _run=run)
        suite.update(workflowRun=run, checkRuns=[job])
        return run

    def _add_account(self, kind, login):
        return self.add(kind, login=login, name=login.title(), url=f"https://github.com/{login}")

    def _add_organization(self, login):
        organization = self._add_account("Organization", login)
        organization["teams"] = [
            self.add("Team", slug="core", name="Core", organization=organization)
        ]
        return organization

    def _add_ref(self, repository, name):
        where = {"repository": repository, "target": repository["_commit"]}
        return self.add("Ref", **where, name=name, prefix="refs/heads/", compare={"behindBy": 1})

    def _add_numbered(self, repository, kind, listing, word, title, body, fields):
        number = len(repository["issues"]) + len(repository["pullRequests"]) + 1
        item = self.add(kind, repository=repository, number=number, title=title, body=body or "")
        item.update(url=f"{repository['url']}/{word}/{number}", author=self.viewer, state="OPEN")
        item.update({"comments": [], "labels": [], "assignees": [], **fields})
        repository[listing].append(item)
        return item

    def _add_text(self, kind, subject, anchor, body, author):
        author = author or self.viewer
        node = self.add(kind, repository=subject["repository"], body=body or "", author=author)
        node["url"] = f"{subject['url']}#{anchor}{node['databaseId']}"
        node["viewerDidAuthor"] = author is self.viewer
        return node

    def _add_repository(self, path, owner):
        features = ("hasIssuesEnabled", "mergeCommitAllowed", "squashMergeAllowed")
        repository = self.repositories[path.lower()] = self.add(
            "Repository",
            name=path.split("/")[1],
            nameWithOwner=path,
            owner=owner,
            description=f"About {path}",
            url=f"https://github.com/{path}",
            sshUrl=f"git@github.com:{path}.git",
            viewerPermission="ADMIN",
            assignableUsers=self.users,
            suggestedActors=self.users,
            **dict.fromkeys(features, True),
            **{key: [] for key in ("issues", "pullRequests", "labels", "releases")},
        )
        commit = self.add("Commit", repository=repository, oid=HEAD_OID, message="Fix a")
        repository["_commit"] = commit
        repository["defaultBranchRef"] = self._add_ref(repository, "main")
        return repository

    def _fill(self, repository):
        name, reviewer = repository["nameWithOwner"], self.users[1]
        bug, *_ = [self.add_label(repository, each) for each in ("bug", "docs", "type: bug")]
        milestone = self.add("Milestone", repository=repository, number=1, title="v1", state="OPEN")
        repository["milestones"] = [milestone]
        issue = self.add_issue(repository, f"A bug in {name}", "It fails.", labels=[bug])
        pull = self.add_pull(repository, f"A fix for {name}", "It works.", "fix", labels=[bug])
        self.add_pull(repository, "A draft", "", "draft", isDraft=True, mergeStateStatus="BLOCKED")
        self.add_issue(repository, "An old bug", state="CLOSED")
        self.add_pull(repository, "An old fix", "", "old", state="CLOSED")
        for item in (issue, pull):
            self.add_comment(item, "A question", reviewer)
            self.add_comment(item, "An answer")
        self.add_review(pull, "Nearly", "REQUEST_CHANGES", reviewer)
        self.add_thread(pull, "Rename this", author=reviewer)
        release = repository["latestRelease"] = self.add_release(repository, "v1.0", "First")
        release["isLatest"] = True
        self.add_asset(release, "notes.txt", f"an asset of {name}\n".encode())
        workflow = self.add("Workflow", repository=repository, name="CI", state="ACTIVE")
        failed = self.add_run(workflow, "COMPLETED", "FAILURE")
        self.add_run(workflow, "IN_PROGRESS")
        self.add_run(workflow, "IN_PROGRESS")["_ends_when_seen"] = True
        checks = {"state": "FAILURE", "contexts": failed["checkSuite"]["checkRuns"]}
        repository["_commit"]["statusCheckRollup"] = self.add("StatusCheckRollup", **checks)
