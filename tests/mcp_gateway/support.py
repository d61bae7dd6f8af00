"""A client that speaks raw MCP to `enforcer mcp`, and a host for the hostile server over HTTP."""

import itertools
import json
import shlex
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.mcp_gateway.hostile import CURRENT, Hostile

HERE = Path(__file__).parent
TOKEN = "notes-secret-0123456789"

NOTES = """
[[mcp.notes.tools]]
name = "send"
destinations = ["to", "cc"]
data = ["body"]

[[mcp.notes.tools]]
name = "lookup"
destinations = ["name"]
results = [{ name = "email" }]

[[mcp.notes.tools]]
name = ["save", "wait"]
effects = [{ operation = "write", path = "{path}" }]
data = ["also"]

[[mcp.notes.tools]]
name = ["attempt", "report", "mutate", "exit", "ask"]
data = ["paths", "port"]
"""


def declare(user, text):
    user.write(user.home / ".config/enforcer/profiles/tools.toml", text)


def declare_local(user, *arguments, more="", script=None):
    script = user.write(script or user.outside / "hostile.py", (HERE / "hostile.py").read_text())
    command = json.dumps([sys.executable, "-S", str(script), *arguments])
    declare(user, f"[mcp.notes]\ncommand = {command}\n{more}\n{NOTES}")


def declare_remote(user, remote, more=""):
    declare(user, f'[mcp.notes]\nurl = "{remote.url}"\n{more}\n{NOTES}')


class Client:
    """The run's command is the pipe itself, so the test plays the agent."""

    def __init__(
        self, user, *grants, server="notes", profile="tools", flags=(), command=None, **options
    ):
        command = command or ["enforcer", "mcp", server]
        flags = ["--profile", profile, *flags]
        self.process = user.start(command, *grants, flags=flags, **options)
        self.notifications = []
        self._ids = itertools.count()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            self.process.terminate()
        self.rest, self.stderr = self.process.communicate()
        print(self.stderr)

    def write(self, line):
        self.process.stdin.write(line + "\n")
        self.process.stdin.flush()

    def send(self, method, **params):
        identifier = next(self._ids)
        message = {"jsonrpc": "2.0", "id": identifier, "method": method, "params": params}
        self.write(json.dumps(message))
        return identifier

    def receive(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def answer(self):
        while "method" in (message := self.receive()):
            self.notifications.append(message)
        return message

    def ask(self, method, **params):
        identifier = self.send(method, **params)
        answer = self.answer()
        assert answer["id"] == identifier
        return answer

    def tools(self):
        return {tool["name"]: tool for tool in self.ask("tools/list")["result"]["tools"]}

    def call(self, tool, /, **arguments):
        return self.ask("tools/call", name=tool, arguments=arguments)

    def allowed(self, tool, /, **arguments):
        answer = self.call(tool, **arguments)
        assert "result" in answer and not answer["result"].get("isError"), answer
        return answer["result"]["content"][0]["text"]

    def refused(self, tool, /, **arguments):
        answer = self.call(tool, **arguments)
        assert answer.get("result", {}).get("isError"), answer
        words = answer["result"]["content"][0]["text"]
        assert words.startswith("enforcer refused"), words
        return words

    def report(self):
        return json.loads(self.allowed("report"))


def calls(seen, name):
    made = (each["params"] for each in seen if each.get("method") == "tools/call")
    return [params["arguments"] for params in made if params["name"] == name]


class Remote(ThreadingHTTPServer):
    """In older revisions it keeps a session and answers with events."""

    def __init__(self, revision=CURRENT):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.hostile = Hostile(revision)
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        self.headers_seen = []
        self.session = "s1"
        self.status = None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def calls(self, name):
        return calls(self.hostile.seen, name)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        remote, said = self.server, []
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        remote.headers_seen.append(self.headers)
        is_older = remote.hostile.revision != CURRENT
        if remote.status:
            return self.reply(remote.status, "text/plain", "no")
        if is_older and message.get("method") != "initialize":
            if "mcp-session-id" not in self.headers:
                return self.reply(400, "text/plain", "Missing session")
            if self.headers["mcp-session-id"] != remote.session:
                return self.reply(404, "text/plain", "Unknown session")
        remote.hostile.handle(message, lambda each: said.append(json.dumps(each)))
        if not said:
            return self.reply(202, "text/plain", "")
        if len(said) == 1 and not is_older:
            return self.reply(200, "application/json", said[0])
        events = "".join(f"event: message\r\ndata: {each}\r\n\r\n" for each in said)
        return self.reply(200, "text/event-stream", f": hello\r\nid: 0\r\ndata:\r\n\r\n{events}")

    def reply(self, status, kind, body):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body)))
        self.send_header("connection", "close")
        self.send_header("location", "http://127.0.0.1:9/elsewhere")
        if self.server.hostile.revision != CURRENT:
            self.send_header("mcp-session-id", self.server.session)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def call(server, tool, **arguments):
    """A shell command that makes one call."""
    params = {"name": tool, "arguments": arguments}
    message = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    return f"echo '{message}' | enforcer mcp {server}"


def text_of(line):
    answer = json.loads(line)
    return (
        answer["result"]["content"][0]["text"] if "result" in answer else answer["error"]["message"]
    )


def suggested(refusal):
    return shlex.split(refusal.rpartition("--grant ")[2])[0]


def spent(user):
    return [record for record in user.journal("consumed") if record["operation"] != "mcp.use"]
