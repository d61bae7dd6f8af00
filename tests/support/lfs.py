"""A Git LFS server beside the mock GitHub. As there, the objects are kept on another host."""

import base64
import hashlib
import re

from tests.support.github import TOKEN, GitHub
from tests.support.servers import Reply

HOSTS = ("github.com", "store.example", "cdn.example")
LOGIN = "Basic " + base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
SIGNATURE, TICKET = "made-up-signature", "RemoteAuth made-up-ticket"


class GitHubWithLfs(GitHub):
    """A download is redirected once more, to a third host."""

    def __init__(self, directory, ca):
        super().__init__(directory, "org/proj", ca=ca, hosts=HOSTS)
        self.host_git("org/proj")
        self.objects = {}
        self.verified = set()
        self.store = "https://store.example"

    def add(self, content):
        self.objects[oid := hashlib.sha256(content).hexdigest()] = content
        return oid

    def _respond(self, seen):
        if seen.headers["host"] != "github.com":
            return self._storage(seen)
        if not (api := re.fullmatch(r"/org/proj\.git/info/lfs/(.+)", seen.path)):
            return super()._respond(seen)
        if seen.headers.get("authorization") != LOGIN:
            return Reply(401, {"message": "Bad credentials"})
        if api[1] == "locks/verify":
            return Reply(200, {"ours": [], "theirs": []})
        if api[1] == "verify":
            self.verified.add(seen.json()["oid"])
            return Reply(200, {})
        batch = seen.json()
        return Reply(
            200, {"objects": [self._offer(batch["operation"], o) for o in batch["objects"]]}
        )

    def _offer(self, operation, wanted):
        href = f"{self.store}/{wanted['oid']}?signature={SIGNATURE}"
        actions = {operation: {"href": href, "header": {"Authorization": TICKET}}}
        if operation == "upload":
            actions["verify"] = {"href": "https://github.com/org/proj.git/info/lfs/verify"}
        is_needed = (wanted["oid"] in self.objects) == (operation == "download")
        return {**wanted, "actions": actions} if is_needed else wanted

    def _storage(self, seen):
        is_cdn, oid = seen.headers["host"] == "cdn.example", seen.path[1:]
        ticket = None if is_cdn else TICKET
        if seen.query != f"signature={SIGNATURE}" or seen.headers.get("authorization") != ticket:
            return Reply(403)
        if seen.method == "PUT":
            return Reply(200) if self.add(seen.body) == oid else Reply(400, seen.target.encode())
        if is_cdn:
            return Reply(200, self.objects[oid])
        return Reply(302, b"", {"Location": f"https://cdn.example{seen.target}"})
