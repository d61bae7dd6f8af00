"""Previews of effects and reports of tool results, for hooks and `api.Run`.

None of these requests allows or spends anything.
"""

import os
from collections.abc import Mapping

TYPE_CHECKING = False
if TYPE_CHECKING:
    from enforcer.protocol import sandbox

MAX_OBSERVED = 256 * 1024
_PIECE = 16 * 1024
_OVERLAP = 256  # so that a value cut at the end of one piece is whole in the next


def refusal(
    operation: str, fields: Mapping[str, str], ask: "sandbox.Ask"
) -> "sandbox.RecentRefusal | None":
    """Returns why the effect would be refused, or None. A refusal is journalled."""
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


def one_more_use(code: str, selection: str) -> str:
    """The selection to add to a live run. For a spent budget that is `uses=1`, because the denial
    names the total that a new run would need."""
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
    """Marks a write to a protected path. The rules are slow to load, so only likely paths are
    looked up here; the broker checks every path."""
    listed = (*run["protected"], *run["held"], *run["protected_paths"])
    named = (max(name.split("*"), key=len) for name in listed)
    if "/." not in path.removeprefix(run["project"] or "") and not any(n in path for n in named):
        return
    from enforcer.authority.kinds.base import escape
    from enforcer.user.lib.guard.rules import Fact, Rules

    rules = Rules(run["project"] or run["home"], run["protected"], run["held"], os.path.lexists)
    rules.add(Fact("strict", each) for each in run["protected_paths"])
    if (found := rules.protection(path)) is not None:
        preview["protected_by"] = escape(found.anchor) + "/"
        preview["holds"] = not found.is_strict
