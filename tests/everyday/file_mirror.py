"""A package mirror that serves fixed files to those who log in, and what its tests share."""

import base64
import contextlib
import hashlib
import io
import subprocess
import zipfile
from urllib.parse import unquote

from tests.support.github import GitHub
from tests.support.servers import CertificateAuthority, HttpServer, Reply

SECRET = "made-up-secret-4711"
LOGIN = f"me:{SECRET}"
BASIC = f"Basic {base64.b64encode(LOGIN.encode()).decode()}"


class FileMirror(HttpServer):
    """It is localhost, so that bare programs reach it. Runs also know it as `storage.example`."""

    def __init__(self, directory, authorization):
        self.ca = CertificateAuthority(directory)
        super().__init__(self._respond, self.ca.context("localhost", "storage.example"))
        self.site = f"localhost:{self.port}"
        self.url = f"https://{self.site}"
        self.files = {}
        self.stored = set()  # paths that redirect to a signed URL at the other host
        self.flags = [*self.standing_for("storage.example:443"), "--upstream-ca", self.ca.path]
        self._authorization = authorization

    def _respond(self, seen):
        path = unquote(seen.path)
        signature = f"signature={hashlib.sha256(path.encode()).hexdigest()}"
        if seen.headers["host"] == "storage.example":
            assert "authorization" not in seen.headers
            if seen.query != signature:
                return Reply(403)
        elif seen.headers.get("authorization") != self._authorization:
            return Reply(401, b"", {"WWW-Authenticate": 'Basic realm="mirror"'})
        elif path in self.stored:
            return Reply(302, b"", {"Location": f"https://storage.example{seen.path}?{signature}"})
        return Reply(200, self.files[path]) if path in self.files else Reply(404, b"")

    def paths(self):
        return [seen.path for seen in self.seen]


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def output(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def outputs(runs):
    """Of runs that go on at the same time."""
    results = [run.communicate() for run in runs]
    assert [run.returncode for run in runs] == [0] * len(runs), results
    return [stdout.strip() for stdout, _ in results]


@contextlib.contextmanager
def unchanged(*directories):
    def snapshot():
        found = {path: path.lstat() for each in directories for path in each.rglob("*")}
        return {path: (each.st_size, each.st_ctime_ns) for path, each in found.items()}

    before = snapshot()
    assert before
    yield
    assert snapshot() == before


def assert_secret_stays_outside(user):
    """With the usual view, and with one that shows the whole home."""
    search = f"(grep -rlsa {SECRET} ~; env | grep {SECRET}); true"
    assert output(user.bare(search))
    assert output(user.run(search)) == output(user.run(search, "read ~/")) == ""


@contextlib.contextmanager
def git_repository(directory, ca, files):
    """Serves them as https://forge.example/org/lib.git, and yields the flags that lead there."""
    with GitHub(directory, "org/lib", ca=ca, hosts=("forge.example",)) as forge:
        forge.host_git("org/lib")
        commit = "commit refs/heads/main\ncommitter T <t@mail.example> 9 +0000\ndata 0\n"
        commit += "".join(
            f"M 644 inline {n}\ndata {len(text)}\n{text}\n" for n, text in files.items()
        )
        command = ["git", "-C", directory / "org/lib.git", "fast-import", "--quiet", "--force"]
        subprocess.run(command, input=commit, text=True, check=True)
        yield [*forge.flags, "--credential", "forge.example=env:FORGE_TOKEN"]
