"""A real Gitea at https://forge.example, behind a proxy that ends TLS, as most are."""

import base64
import contextlib
import json
import socket
import subprocess
import urllib.request
from select import select

from tests.everyday.programs import installed
from tests.support.git_backend import git
from tests.support.people import NoService, User, wait_until
from tests.support.servers import CertificateAuthority, TcpServer

HOST, PORT = "forge.example", 3000
PASSWORD = "made-up-password"
SETTINGS = f"""
RUN_USER = git
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {PORT}
ROOT_URL = https://{HOST}/
DISABLE_SSH = true
OFFLINE_MODE = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
"""


class Gitea:
    """It has the accounts `me` and `colleague`. Both may write to the repositories of `acme`."""

    def __init__(self, directory):
        self._account = account = User(199_999, directory, NoService(directory))
        programs = f"{installed('gitea')}/bin:/usr/bin:/bin"
        account.environment |= {"PATH": programs, "USER": "git", "GITEA_WORK_DIR": account.project}
        self._command = ["gitea", "--config", account.write("app.ini", SETTINGS)]
        self.ca = CertificateAuthority(directory)

    @contextlib.contextmanager
    def running(self):
        self._administer("migrate")
        for name in ("me", "colleague"):
            details = ("--username", name, "--password", PASSWORD, "--email", f"{name}@{HOST}")
            self._administer(
                "admin", "user", "create", "--admin", *details, "--must-change-password=false"
            )
        log = self._account.project / "log.txt"
        with log.open("w") as output:
            options = self._account.options(stdout=output, stderr=output)
            server = subprocess.Popen([*self._command, "web"], **options)
        try:
            wait_until(lambda: _is_listening() or server.poll() is not None, 120)
            assert server.poll() is None, log.read_text()
            asked = {"name": "run", "scopes": ["write:repository"]}
            self.token = self.api("POST", "/api/v1/users/me/tokens", asked)["sha1"]
            self.api("POST", "/api/v1/orgs", {"username": "acme"})
            with TcpServer(_relay, port=443, tls=self.ca.context(HOST)) as proxy:
                self.flags = [*proxy.standing_for(f"{HOST}:443"), "--upstream-ca", self.ca.path]
                yield self
        finally:
            server.kill()
            server.wait()

    def api(self, method, path, document=None, account="me", media_type="application/json"):
        login = base64.b64encode(f"{account}:{PASSWORD}".encode()).decode()
        headers = {"Authorization": f"Basic {login}", "Content-Type": media_type}
        body = document and json.dumps(document).encode()
        request = urllib.request.Request(
            f"http://127.0.0.1:{PORT}{path}", body, headers | {"Accept": media_type}, method=method
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return json.load(answer)

    def create(self, name):
        """A private repository with one commit on `main`."""
        asked = {"name": name, "private": True, "auto_init": True, "readme": "Default"}
        self.api("POST", "/api/v1/orgs/acme/repos", asked)
        return f"https://{HOST}/acme/{name}.git"

    def refs(self, name):
        bare = self._account.project / f"data/gitea-repositories/acme/{name}.git"
        listed = git("--git-dir", bare, "show-ref")
        return dict(reversed(line.split()) for line in listed.splitlines())

    def lfs_objects(self):
        stored = (self._account.project / "data/lfs").glob("??/??/*")
        return {"".join(path.parts[-3:]) for path in stored}

    def lfs(self, method, name, path, document=None, account="me"):
        path = f"/acme/{name}.git/info/lfs/{path}"
        return self.api(method, path, document, account, "application/vnd.git-lfs+json")

    def _administer(self, *arguments):
        done = self._account.bare([*self._command, *arguments])
        assert done.returncode == 0, done.stdout + done.stderr


def _is_listening():
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", PORT)) == 0


def _relay(client):
    with socket.create_connection(("127.0.0.1", PORT)) as server:
        while True:
            source = client if client.pending() else select([client, server], [], [])[0][0]
            if not (data := source.recv(1 << 16)):
                return
            (server if source is client else client).sendall(data)
