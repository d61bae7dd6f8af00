"""A Python package index with the routes of the public one."""

import hashlib
import io
import re
import zipfile
from email.utils import formatdate

import pytest

from tests.support.servers import HttpServer, Reply

_SIMPLE_JSON = "application/vnd.pypi.simple.v1+json"
_UPLOADED = "2024-01-02T03:04:05Z"
REQUIRES = {"tiny-app": ["tiny-lib"], "tiny-lib": [], "other-lib": []}


def wheel(name, origin):
    """Its module's ORIGIN tells which index it came from, and its program prints that."""
    module, content = name.replace("-", "_"), io.BytesIO()
    info = f"{module}-1.0.dist-info"
    requires = "".join(f"Requires-Dist: {each}\n" for each in REQUIRES[name])
    files = {
        f"{module}.py": f"ORIGIN = {origin!r}\ndef main(): print(ORIGIN)\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{requires}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {module}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{each},,\n" for each in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(content, "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return content.getvalue()


def responder(files_url):
    """Serves an index at `/simple/`, whose origin is `main`, and one at each `/ORIGIN/simple/`."""

    def respond(seen):
        if found := re.fullmatch(r"/files/(\w+)/(\w+)-1\.0-py3-none-any\.whl", seen.path):
            body = wheel(found[2].replace("_", "-"), found[1])
            headers = {"Cache-Control": "max-age=31536000, immutable"}
            return Reply(200, body, {**headers, "Date": formatdate(usegmt=True)})
        found = re.fullmatch(r"(?:/(\w+))?/(simple|pypi)/([\w-]+)/(|1\.0/json)", seen.path)
        if not found or found[3] not in REQUIRES:
            return Reply(404)
        origin, route, name = found[1] or "main", found[2], found[3]
        file, body = f"{name.replace('-', '_')}-1.0-py3-none-any.whl", wheel(name, origin)
        digests = {"sha256": hashlib.sha256(body).hexdigest()}
        entry = {"filename": file, "url": f"{files_url}/files/{origin}/{file}", "size": len(body)}
        if route == "pypi":
            info = {"name": name, "version": "1.0", "summary": "", "requires_python": None}
            info["requires_dist"] = REQUIRES[name] or None
            entry |= {"packagetype": "bdist_wheel", "digests": digests}
            return Reply(200, {"info": info, "urls": [entry]})
        if _SIMPLE_JSON in seen.headers.get("accept", ""):
            entry |= {"hashes": digests, "upload-time": _UPLOADED}
            page = {"meta": {"api-version": "1.1"}, "name": name, "versions": ["1.0"]}
            return Reply(200, {**page, "files": [entry]}, {"Content-Type": _SIMPLE_JSON})
        link = f'<!DOCTYPE html><a href="{entry["url"]}#sha256={digests["sha256"]}">{file}</a>'
        return Reply(200, link.encode(), {"Content-Type": "text/html"})

    return respond


@pytest.fixture
def index():
    """On the loopback, where a client reaches it with or without a sandbox."""
    with HttpServer() as server:
        server.url = f"http://{server.endpoint}"
        server.respond = responder(server.url)
        yield server
