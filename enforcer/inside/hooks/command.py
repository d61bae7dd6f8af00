"""`enforcer hook AGENT`, inside a run: one event on stdin, and at most one answer on stdout."""

import gc
import json
import sys

from enforcer.errors import EnforcerError
from enforcer.inside import monitor_client
from enforcer.inside.hooks import events
from enforcer.inside.hooks.agent_formats import AGENTS

USAGE = f"""\
usage: enforcer hook {"|".join(AGENTS)}

Answers one hook event of an agent, given as JSON on stdin. The agents' profiles install it."""
MAX_EVENT_BYTES = 64 << 20
_TIMEOUT_SECONDS = 10


def main(arguments: list[str]) -> int:
    """A failure is status 1, never 2, with which an agent would block the call."""
    if arguments in (["-h"], ["--help"]):
        print(USAGE)
        return 0
    if len(arguments) != 1 or arguments[0] not in AGENTS:
        raise EnforcerError(USAGE.partition("\n")[0])
    monitor = monitor_client.connect()
    monitor.socket.settimeout(_TIMEOUT_SECONDS)
    try:
        event = json.loads(sys.stdin.buffer.read(MAX_EVENT_BYTES))
    except (ValueError, RecursionError):
        event = None
    if not isinstance(event, dict):
        raise EnforcerError(f"a hook event is one JSON object, {MAX_EVENT_BYTES >> 20} MiB at most")
    try:
        reply = events.answer(arguments[0], event, monitor_client.asker(monitor))
    except (OSError, ValueError) as error:
        raise EnforcerError(f"cannot preview the call: {error}") from error
    if reply:
        print(json.dumps(reply))
    gc.freeze()  # Skips the garbage collection at exit.
    return 0
