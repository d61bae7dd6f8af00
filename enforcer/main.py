"""Picks the command. Each is a module with a `main(arguments) -> exit status`."""

import os
import sys

from enforcer.errors import OWN_FAILURE, EnforcerError
from enforcer.text import printable, quoted

COMMANDS = {
    "run": "run a command under leases",
    "plan": "have a model propose selections for a task, for you to confirm",
    "ps": "list your runs",
    "watch": "follow your runs live, and answer their requests for approval",
    "grant": "allow a run one more thing",
    "credential": "give a run a login or a token that it lacks",
    "revoke": "take a run's grants back",
    "journal": "read and verify what runs did",
    "diff": "show what a run changed in your files",
    "accept": "show the protected files that a run wrote, and apply them",
    "undo": "restore the files that a run changed",
    "cache": "list and clear the caches that are kept between your runs",
    "history": "list the conversations that agents had in runs, and take one out",
    "profile": "list, show, check and trust profiles",
    "trust": "count a link or file as your own, though a run could have left it",
    "doctor": "find out why runs do not start",
    "install": "set up the systemd service (needs root)",
    "daemon": "serve runs for every user (needs root)",
    "lease": "inside a run: request and list leases, and ask why something was refused",
    "delegate": "inside a run: start a command with part of your authority",
    "hook": "inside a run: answer an agent's hook",
    "mcp": "log in to a remote MCP server; inside a run: reach a server through the gateway",
}
# Where a command's module lies, unless it is in user/cli.
_ELSEWHERE = {
    "install": "privileged.install.command",
    "daemon": "privileged.startup.command",
    "lease": "inside.lease",
    "delegate": "inside.delegate",
    "hook": "inside.hooks.command",
    "mcp": "inside.mcp",
}
# These only talk to the daemon, and every millisecond of their start counts.
_QUICK = ("run", "lease", "delegate", "hook", "mcp")


def main() -> int:
    name, *arguments = sys.argv[1:] or [""]
    if name in ("-h", "--help", "help"):
        print(_usage())
        return 0
    if name == "--version":
        from importlib.metadata import version

        print("enforcer", version("enforcer"))
        return 0
    if name not in COMMANDS:
        complaint = f"enforcer: there is no command {quoted(name)}\n" if name else ""
        print(complaint + _usage(), file=sys.stderr)
        return 2
    module = "enforcer." + _ELSEWHERE.get(name, f"user.cli.{name}")
    if name == "mcp" and len(arguments) > 1 and arguments[0] in ("login", "logout"):
        module = "enforcer.user.cli.mcp_login"
    try:
        if name not in _QUICK:
            from enforcer import interpreter

            interpreter.require_usable()
        status: int = __import__(module, fromlist=["main"]).main(arguments)
        sys.stdout.flush()
    except EnforcerError as error:
        for line in str(error).split("\n"):
            print("enforcer:", printable(line), file=sys.stderr)
        return OWN_FAILURE if name in ("run", "delegate") else 1
    except BrokenPipeError:
        # Otherwise the interpreter's last flush would fail again, aloud.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    return status


def _usage() -> str:
    rows = "".join(f"  {name:<12}{summary}\n" for name, summary in COMMANDS.items())
    return (
        f"usage: enforcer COMMAND [--help] ...\n\n{rows}\n"
        "example: enforcer run --grant 'write out/report.csv' -- bash job.sh"
    )
