"""An editor that speaks the Agent Client Protocol, and does whatever its agent asks."""

import json
import subprocess
from pathlib import Path

OFFERS = {
    "fs": {"readTextFile": True, "writeTextFile": True},
    "terminal": True,
    "auth": {"terminal": True},
    "elicitation": {"form": {}, "url": {}},
    "_meta": {"terminal-auth": True, "terminal_output": True},
}
SERVER = {
    "name": "tracker",
    "command": "true",
    "args": [],
    "env": [{"name": "TOKEN", "value": "REAL-tracker"}],
}


def call(method, number=None, **params):
    identity = {} if number is None else {"id": number}
    return {"jsonrpc": "2.0", **identity, "method": method, "params": params}


INITIALIZE = call("initialize", 0, protocolVersion=1, clientCapabilities=OFFERS)


class Editor:
    def __init__(self, process):
        self.process = process
        self.calls = []

    def send(self, message):
        self.process.stdin.write(json.dumps(message) + "\n")
        self.process.stdin.flush()

    def ask(self, request):
        """The agent's reply. Its calls are served meanwhile."""
        self.send(request)
        for line in self.process.stdout:
            message = json.loads(line)
            if "method" not in message:
                assert message["id"] == request["id"]
                return message
            self.calls.append(message)
            result = self._serve(message["method"], message.get("params"))
            if "id" in message:
                self.send({"jsonrpc": "2.0", "id": message["id"], "result": result})
        raise AssertionError(self.process.stderr.read())

    def close(self):
        """What the agent wrote to standard error."""
        return self.process.communicate()[1]

    def _serve(self, method, params):
        match method:
            case "fs/write_text_file":
                Path(params["path"]).write_text(params["content"])
            case "fs/read_text_file":
                return {"content": Path(params["path"]).read_text()}
            case "terminal/create":
                subprocess.run([params["command"], *params["args"]], check=True)
            case "session/request_permission":
                yes = next(each for each in params["options"] if each["kind"] == "allow_once")
                return {"outcome": {"outcome": "selected", "optionId": yes["optionId"]}}
        return {}
