"""A small GitHub: REST, GraphQL on a real executor, and git through `git http-backend`.

`changes` lists what was really done, whatever the request looked like.
"""

import base64
import re

from graphql import build_schema, graphql_sync

from tests.support.git_backend import answer, git, make_repository
from tests.support.servers import HttpServer, Reply

TOKEN = "made-up-token-7f3a"
HOSTS = ("github.com", "api.github.com")
_THREAD = "id: ID! number: Int! url: String! title: String state: String repository: Repository!"
SCHEMA = build_schema(f"""
    type Query {{
        repository(owner: String!, name: String!): Repository
        node(id: ID!): Node
        viewer: User!
    }}
    interface Node {{ id: ID! }}
    type User {{ id: ID! login: String! name: String email: String repositories: [Repository] }}
    type Ref {{ name: String! }}
    type Repository implements Node {{
        id: ID! databaseId: Int name: String! nameWithOwner: String! owner: User! sshUrl: String
        description: String viewerPermission: String defaultBranchRef: Ref parent: Repository
        hasIssuesEnabled: Boolean hasWikiEnabled: Boolean tempCloneToken: String
        mergeCommitAllowed: Boolean rebaseMergeAllowed: Boolean squashMergeAllowed: Boolean
        issueOrPullRequest(number: Int!): IssueOrPullRequest
        issue(number: Int!): Issue
        pullRequest(number: Int!): PullRequest
        pullRequests(
            headRefName: String, states: [PullRequestState!], first: Int, orderBy: Order
        ): PullRequests
    }}
    enum PullRequestState {{ OPEN CLOSED MERGED }}
    enum Word {{ CREATED_AT DESC MERGE SQUASH REBASE }}
    input Order {{ field: Word direction: Word }}
    union IssueOrPullRequest = Issue | PullRequest
    type Issue implements Node {{ {_THREAD} body: String }}
    type PullRequest implements Node {{
        {_THREAD} baseRefName: String headRefName: String headRefOid: String
        isCrossRepository: Boolean headRepositoryOwner: User mergeStateStatus: String
        commits(last: Int): Commits
    }}
    type PullRequests {{ nodes: [PullRequest] }}
    type Commits {{ nodes: [PullCommit] }}
    type PullCommit {{ commit: Commit }}
    type Commit {{ oid: String }}
    type Edge {{ node: Issue }}
    type Payload {{
        clientMutationId: String issue: Issue pullRequest: PullRequest commentEdge: Edge
    }}
    input CreateIssueInput {{ repositoryId: ID! title: String! body: String parentIssueId: ID }}
    input AddCommentInput {{ subjectId: ID! body: String! }}
    input CloseIssueInput {{ issueId: ID! stateReason: String }}
    input CreatePullRequestInput {{
        repositoryId: ID! baseRefName: String! headRefName: String! title: String! body: String
        draft: Boolean maintainerCanModify: Boolean
    }}
    input MergePullRequestInput {{ pullRequestId: ID! mergeMethod: Word }}
    type Mutation {{
        createIssue(input: CreateIssueInput!): Payload
        addComment(input: AddCommentInput!): Payload
        closeIssue(input: CloseIssueInput!): Payload
        createPullRequest(input: CreatePullRequestInput!): Payload
        mergePullRequest(input: MergePullRequestInput!): Payload
    }}
""")
_REST = [
    ("POST", "/issues", "issue"),
    ("POST", "/pulls", "pull"),
    ("POST", "/issues/([0-9]+)/comments", "comment"),
    ("PUT", "/pulls/([0-9]+)/merge", "merge"),
]


class GitHub(HttpServer):
    """Every repository starts with issue 1 and pull request 2, and an id of `R_` and its name."""

    def __init__(self, directory, *repositories, ca, hosts=HOSTS, port=0):
        self.changes = []  # (what, repository), or (what, repository, number)
        self.bodies = []
        self._directory = directory
        self._nodes = {}
        self._names = repositories
        self._viewer = {"id": "U_1", "login": "someone", "email": "private@mail.example"}
        for name in repositories:
            self._add_repository(name)
        super().__init__(self._respond, tls=ca.context(*hosts), port=port)
        routes = self.standing_for(*(f"{host}:443" for host in hosts))
        self.flags = [*routes, "--upstream-ca", str(ca.path)]

    def host_git(self, name):
        """Give a repository git content: one commit on `main`."""
        make_repository(self._directory / f"{name}.git")

    def refs(self, name):
        listed = git("-C", self._directory / f"{name}.git", "show-ref")
        return dict(reversed(line.split()) for line in listed.splitlines())

    def _respond(self, seen):
        if smart := re.fullmatch(r"(/.+?)(?:\.git)?(/info/refs|/git-\w+-pack)", seen.path):
            return self._smart_http(seen, f"{smart[1]}.git{smart[2]}")
        if seen.headers.get("authorization") not in (f"Bearer {TOKEN}", f"token {TOKEN}"):
            return Reply(401, {"message": "Bad credentials"})
        if seen.path in ("/graphql", "/api/graphql"):
            return Reply(200, self._graphql(seen.json()))
        return self._rest(seen, seen.path.removeprefix("/api/v3"))

    def _rest(self, seen, path):
        if numbered := re.fullmatch(r"/repositories/([0-9]+)(.*)", path):
            path = f"/repos/{self._names[int(numbered[1])]}{numbered[2]}"
        named = re.fullmatch(r"/repos/([^/]+/[^/]+)(.*)", path)
        repository = named and self._nodes.get(f"R_{named[1].lower()}")
        if repository and seen.method == "GET":
            return Reply(200, {"full_name": repository["nameWithOwner"]})
        for method, pattern, what in _REST if repository else ():
            if seen.method == method and (match := re.fullmatch(pattern, named[2])):
                target = f"N_{named[1].lower()}/{match[1]}" if match.groups() else repository["id"]
                node = self._change(what, target, seen.json() if seen.body else {})
                return Reply(201, {"number": node["number"], "html_url": node["url"]})
        if path == "/meta":
            return Reply(200, {"installed_version": "3.17.0"})
        return Reply(404, {"message": "Not Found"})

    def _graphql(self, request):
        def mutation(what, key):
            def resolve(_, input):
                node = self._change(what, input[key], input)
                return {"issue": node, "pullRequest": node, "commentEdge": {"node": node}}

            return resolve

        root = {
            "viewer": self._viewer,
            "repository": lambda _, owner, name: self._nodes.get("R_" + f"{owner}/{name}".lower()),
            "node": lambda _, id: self._nodes.get(id),
            "createIssue": mutation("issue", "repositoryId"),
            "createPullRequest": mutation("pull", "repositoryId"),
            "addComment": mutation("comment", "subjectId"),
            "closeIssue": mutation("close", "issueId"),
            "mergePullRequest": mutation("merge", "pullRequestId"),
        }
        return graphql_sync(
            SCHEMA,
            request["query"],
            root,
            variable_values=request.get("variables"),
            operation_name=request.get("operationName"),
        ).formatted

    def _change(self, what, node_id, given):
        node = self._nodes[node_id]
        self.bodies.append(given.get("body"))
        if what in ("issue", "pull"):
            self.changes.append((what, node["nameWithOwner"]))
            return self._add_thread(node, "Issue" if what == "issue" else "PullRequest")
        self.changes.append((what, node["repository"]["nameWithOwner"], node["number"]))
        return node

    def _add_repository(self, path):
        def numbered(_, number):
            return self._nodes.get(f"N_{path}/{number}")

        owner, name = path.split("/")
        repository = self._nodes[f"R_{path}"] = {
            "__typename": "Repository",
            "id": f"R_{path}",
            "name": name,
            "nameWithOwner": path,
            **dict.fromkeys(("issue", "pullRequest", "issueOrPullRequest"), numbered),
            "owner": {"id": f"U_{owner}", "login": owner},
            "hasIssuesEnabled": True,
            "viewerPermission": "WRITE",
            "defaultBranchRef": {"name": "main"},
            "pullRequests": {"nodes": []},
            "threads": 0,
        }
        self._add_thread(repository, "Issue")
        self._add_thread(repository, "PullRequest")

    def _add_thread(self, repository, kind):
        repository["threads"] += 1
        path, number = repository["nameWithOwner"], repository["threads"]
        node = self._nodes[f"N_{path}/{number}"] = {
            "__typename": kind,
            "id": f"N_{path}/{number}",
            "number": number,
            "state": "OPEN",
            "url": f"https://github.com/{path}/{'issues' if kind == 'Issue' else 'pull'}/{number}",
            "repository": repository,
            "body": "a private discussion",
            "mergeStateStatus": "CLEAN",
            "commits": {"nodes": []},
        }
        return node

    def _smart_http(self, seen, path):
        login = "Basic " + base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
        if "git-receive-pack" in seen.target and seen.headers.get("authorization") != login:
            return Reply(401, b"", {"WWW-Authenticate": 'Basic realm="GitHub"'})
        return answer(self._directory, path, seen)
