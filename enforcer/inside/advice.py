"""What hooks and `api.Run` ask and tell the monitor. None of it allows or spends anything."""

import os
from collections.abc import Callable, Mapping

from enforcer.protocol.wire import Message

MAX_OBSERVED = 256 * 1024
_PIECE = 16 * 1024
_OVERLAP = 256  # so that a value is whole in one piece

Ask = Callable[[Message], Message]


def refusal(operation: str, fields: Mapping[str, str], ask: Ask) -> Message | None:
    """Why the effect would be refused, which is then journalled."""
    preview: Message = {"type": "preview", "operation": operation, "fields": fields, "final": True}
    if operation == "write" and "path" in fields:
        preview |= _protection(fields["path"], ask({"type": "run"}))
    verdict = ask(preview)
    # With --ask the real effect waits for the user, so it must be allowed to happen.
    if verdict["allowed"] or verdict["asks"]:
        return None
    return {"seen_in": verdict["seen_in"], **verdict["denied"]}


def one_more(code: str, selection: str) -> str:
    """A spent budget names the total for a new run. Added to this one, all of it would be new."""
    head, found, tail = selection.rpartition(" uses=")
    if code != "budget-spent" or not found:
        return selection
    return f"{head} uses=1{tail.lstrip('0123456789')}"


def observe(kind: str, tool: str, text: str, ask: Ask) -> None:
    text = text[:MAX_OBSERVED]
    for start in range(0, len(text), _PIECE - _OVERLAP):
        piece = text[start : start + _PIECE]
        ask({"type": "observed", "kind": kind, "tool": tool[:200], "text": piece})


def _protection(path: str, run: Message) -> Message:
    """The rules are slow to load, so only likely paths are looked up. The broker sees all."""
    named = (*run["protected"], *run["held"], *run["protected_paths"])
    if "/." not in path.removeprefix(run["project"] or "") and not any(n in path for n in named):
        return {}
    from enforcer.authority.kinds.base import escape
    from enforcer.user.lib.guard.rules import Fact, Rules

    rules = Rules(run["project"] or run["home"], run["protected"], run["held"], os.path.lexists)
    rules.add(Fact("strict", each) for each in run["protected_paths"])
    if (found := rules.protection(path)) is None:
        return {}
    return {"protected_by": escape(found.anchor) + "/", "holds": not found.is_strict}
