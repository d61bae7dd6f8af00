"""The mock's hosts: the API, git, uploads, and the storage that downloads are redirected to."""

import re
import subprocess
import threading

from tests.support.github import HOSTS, TOKEN, GitHub
from tests.support.github_mock.graphql_api import GraphQLApi
from tests.support.github_mock.rest_api import ARCHIVES, STORAGE_HOSTS, RestApi
from tests.support.github_mock.store import Store
from tests.support.servers import HttpServer, Reply

REPOSITORIES = ("org/proj", "attacker/repo")
_GIT_PATH = re.compile(r"/.+/(info/refs|git-\w+-pack)")
_EXHAUSTED = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1900000000"}


class PublishedGitHub(GitHub):
    """Only git is served as by the small mock.

    `changes` lists what was done, and `unpublished` what was sent against GitHub's descriptions.
    Set `rate_limit` to "primary" or "secondary" to have the API refuse every request.
    """

    def __init__(self, directory, *, ca):
        super().__init__(directory, ca=ca, hosts=(*HOSTS, "uploads.github.com", *STORAGE_HOSTS))
        self._lock = threading.Lock()
        self._proxy = HttpServer(lambda seen: Reply(200, then=self._handle))
        # For a client that runs with no sandbox.
        self.bare_environment = {
            "HTTPS_PROXY": f"http://{self._proxy.endpoint}",
            "SSL_CERT_FILE": str(ca.path),
            "GIT_SSL_CAINFO": str(ca.path),
            "GH_TOKEN": TOKEN,
        }
        self.reset()

    def reset(self):
        """Back to the first state, in which the same requests get the same ids again."""
        self.store = Store(REPOSITORIES)
        self.changes, self.unpublished, self.rate_limit = self.store.changes, [], None
        self.seen.clear()
        self.started.clear()
        self._graphql_api = GraphQLApi(self.store, self.unpublished)
        self._rest_api = RestApi(self.store, self.unpublished)

    def first(self, kind, repository="org/proj"):
        return self.store.of(self.store.repository(repository), kind)[0]

    def rename(self, old, new):
        self.store.rename(old, new)

    def host_git(self, name):
        """Also gives pull request 2 its branch."""
        super().host_git(name)
        bare = self._directory / f"{name}.git"
        for ref in ("refs/heads/fix", "refs/pull/2/head"):
            subprocess.run(["git", "-C", bare, "update-ref", ref, "main"], check=True)

    def close(self):
        self._proxy.close()
        super().close()

    def _respond(self, seen):
        host = seen.headers.get("host", "api.github.com")
        if host == "github.com":
            is_git = _GIT_PATH.fullmatch(seen.path)
            return super()._respond(seen) if is_git else Reply(404, b"Not Found")
        if host in STORAGE_HOSTS:
            return self._download(seen, host)
        if seen.headers.get("authorization") not in (f"Bearer {TOKEN}", f"token {TOKEN}"):
            return Reply(401, {"message": "Bad credentials"})
        is_graphql = (seen.method, host, seen.path) == ("POST", "api.github.com", "/graphql")
        if self.rate_limit:
            return _rate_limited(self.rate_limit, is_graphql)
        with self._lock:
            if is_graphql:
                reply = Reply(200, self._graphql_api.answer(seen.json()))
            else:
                reply = self._rest_api.answer(seen, host)
        return reply._replace(headers={"X-OAuth-Scopes": "repo, read:org", **(reply.headers or {})})

    def _download(self, seen, host):
        """The signature in the address is the only login that storage outside github.com takes."""
        content = self._rest_api.downloads.get((host, seen.target))
        if content is None or ("authorization" in seen.headers and host != ARCHIVES):
            return Reply(403, b"Server failed to authenticate the request.")
        return Reply(200, content, {"Content-Disposition": "attachment; filename=download.zip"})


def _rate_limited(kind, is_graphql):
    if kind == "secondary":
        message = "You have exceeded a secondary rate limit."
        return Reply(403, {"message": message}, {"Retry-After": "60"})
    message = "API rate limit exceeded for user ID 1001."
    if is_graphql:
        return Reply(200, {"errors": [{"type": "RATE_LIMITED", "message": message}]}, _EXHAUSTED)
    return Reply(403, {"message": message}, _EXHAUSTED)
