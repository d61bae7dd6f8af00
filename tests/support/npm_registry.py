"""An npm registry on any number of hosts, with the tarball layouts of the real ones."""

import base64
import gzip
import hashlib
import io
import json
import tarfile
from urllib.parse import unquote

from tests.support.servers import HttpServer, Reply

REGISTRY = "https://packages.example/npm/"
USUAL = "{registry}{name}/-/{short}-{version}.tgz"
GITHUB = "{registry}download/{name}/{version}/{shasum}"
JSR = "{registry}~/11/{name}/{version}.tgz"


def tarball(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size, member.mode = len(data), 0o755
            archive.addfile(member, io.BytesIO(data))
    return gzip.compress(content.getvalue(), 1, mtime=0)


class NpmRegistry(HttpServer):
    def __init__(self, tls, **where):
        self.files = {}  # by URL
        super().__init__(self._respond, tls, **where)

    def publish(self, name, registry=REGISTRY, layout=USUAL, files=None, **manifest):
        """By default, a package whose value is its name."""
        manifest = {"name": name, "version": "1.0.0", **manifest}
        files = files or {"index.js": f"module.exports = {name!r}".encode()}
        content = tarball({"package.json": json.dumps(manifest).encode(), **files})
        version, shasum = manifest["version"], hashlib.sha1(content).hexdigest()
        names = {"name": name, "short": name.rpartition("/")[2], "version": version}
        url = layout.format(registry=registry, shasum=shasum, **names)
        digest = base64.b64encode(hashlib.sha512(content).digest()).decode()
        manifest["dist"] = {"tarball": url, "shasum": shasum, "integrity": f"sha512-{digest}"}
        self.files[url] = content
        self.files[f"{registry}{name}/{version}"] = manifest
        self.files[f"{registry}{name}"] = {
            "name": name,
            "dist-tags": {"latest": version},
            "time": dict.fromkeys(("modified", version), "2020-01-01T00:00:00Z"),
            "versions": {version: manifest},
        }
        return url

    def take(self, stream):
        """Serve a connection that a proxy has accepted."""
        self._handle(stream)

    def _respond(self, seen):
        url = f"{'https' if self._tls else 'http'}://{seen.headers['host']}{unquote(seen.path)}"
        return Reply(200, self.files[url]) if url in self.files else Reply(404, {})
