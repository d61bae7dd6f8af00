"""What hooks and `api.Run` ask and tell the monitor. None of it allows or spends anything."""

import os
from collections.abc import Mapping

TYPE_CHECKING = False
if TYPE_CHECKING:
    from enforcer.protocol import sandbox

MAX_OBSERVED = 256 * 1024
_PIECE = 16 * 1024
_OVERLAP = 256  # so that a value is whole in one piece


def refusal(
    operation: str, fields: Mapping[str, str], ask: "sandbox.Ask"
) -> "sandbox.RecentRefusal | None":
    """Why the effect would be refused, which is then journalled."""
    preview: sandbox.Preview = {
        "type": "preview",
        "operation": operation,
        "fields": dict(fields),
        "final": True,
    }
    if operation == "write" and "path" in fields:
        _add_protection(preview, fields["path"], ask({"type": "run"}))
    verdict = ask(preview)
    # With --ask the real effect waits for the user, so it must be allowed to happen.
    if verdict["allowed"] is True or verdict["asks"]:
        return None
    denial = verdict["denied"]
    return {
        "operation": operation,
        "code": denial["code"],
        "cause": denial["cause"],
        "remedy": denial["remedy"],
        "selection": denial["selection"],
        "seen_in": verdict["seen_in"],
    }


def one_more(code: str, selection: str) -> str:
    """A spent budget names the total for a new run. Added to this one, all of it would be new."""
    head, found, tail = selection.rpartition(" uses=")
    if code != "budget-spent" or not found:
        return selection
    return f"{head} uses=1{tail.lstrip('0123456789')}"


def observe(kind: "sandbox.ObservedKind", tool: str, text: str, ask: "sandbox.Ask") -> None:
    text = text[:MAX_OBSERVED]
    for start in range(0, len(text), _PIECE - _OVERLAP):
        piece = text[start : start + _PIECE]
        ask({"type": "observed", "kind": kind, "tool": tool[:200], "text": piece})


def _add_protection(preview: "sandbox.Preview", path: str, run: "sandbox.RunInfo") -> None:
    """The rules are slow to load, so only likely paths are looked up. The broker sees all."""
    named = (*run["protected"], *run["held"], *run["protected_paths"])
    if "/." not in path.removeprefix(run["project"] or "") and not any(n in path for n in named):
        return
    from enforcer.authority.kinds.base import escape
    from enforcer.user.lib.guard.rules import Fact, Rules

    rules = Rules(run["project"] or run["home"], run["protected"], run["held"], os.path.lexists)
    rules.add(Fact("strict", each) for each in run["protected_paths"])
    if (found := rules.protection(path)) is not None:
        preview["protected_by"] = escape(found.anchor) + "/"
        preview["holds"] = not found.is_strict
