"""Builds the reply to each hook event.

This runs around every tool call, so it imports next to nothing.
"""

import contextlib
import os
import shlex
from collections.abc import Iterator

from enforcer.errors import EnforcerError
from enforcer.inside import previews
from enforcer.inside.hooks import agent_formats
from enforcer.inside.hooks.agent_formats import ToolCall
from enforcer.inside.hooks.missed_paths import MissedPaths
from enforcer.protocol.wire import Message
from enforcer.text import printable, quoted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from enforcer.protocol.sandbox import Ask, RecentRefusal, RunInfo, UnseenPath

MAX_PATHS = 50  # previewed for one patch; the broker still checks the rest
MAX_EXPLAINED = 8
_MAX_PAGES = 50
_REFUSED = "enforcer, the sandbox around this session, refused:"
_PARTLY_SHOWN = "enforcer, the sandbox around this session, shows only some of the user's files:"
_ASK_TO_SHOW = (
    "No other tool or command would see more, and you cannot grant this yourself. If the user's "
    "task needs it, tell them exactly what to enter, and wait. Never ask for keys or logins."
)
_READ_ONLY = "enforcer: nothing may be written yet; type [[write ./]] or [[write FILE]] to allow it"


def answer(agent: str, event: Message, ask: "Ask") -> Message | None:
    name = event.get("hook_event_name")
    if name in agent_formats.BEFORE:
        call = ToolCall(event)
        refusals = list(_previewed(call, ask))
        if refusals:
            heading = "enforcer stopped this call, and nothing was changed:"
            return agent_formats.denial(agent, _explain(heading, refusals, ask))
        if call.fails_unhooked and (unseen := _outside_view(MissedPaths(call, ""), ask)):
            return agent_formats.denial(agent, unseen)
    elif name in agent_formats.AFTER:
        if notes := _after_call(event, ask):
            return agent_formats.context(event, "\n\n".join(notes))
    elif name in agent_formats.PROMPT:
        previews.observe("prompt", "", agent_formats.text_of(event.get("prompt")), ask)
        # Codex calls no hook after a failed edit, so refused writes are explained here. Other
        # refusals are of the agent's own traffic at start-up.
        refusals = _recent_refusals(ToolCall({}), ask)
        if writes := [refusal for refusal in refusals if refusal["operation"] == "write"]:
            return agent_formats.context(event, _explain(_REFUSED, writes, ask))
    elif name == "SessionStart" and _is_read_only(ask):
        # `enforcer run` has printed this, but a full-screen agent draws over it.
        return {"systemMessage": _READ_ONLY}
    return None


def _after_call(event: Message, ask: "Ask") -> list[str]:
    call, result = ToolCall(event), agent_formats.text_of(event.get("tool_response"))
    refusals = _recent_refusals(call, ask)
    notes = [_explain(_REFUSED, refusals, ask)] if refusals else []
    missed = MissedPaths(call, result or agent_formats.text_of(event.get("error")))
    # A run that began before an upgrade hangs up on a request that it does not know.
    with contextlib.suppress(EnforcerError):
        notes += filter(None, [unseen := _outside_view(missed, ask)])
        # A failed call's result quotes the refused value, and must not count as its origin.
        if not (refusals or (unseen and missed.failed) or call.name.startswith("mcp_")):
            previews.observe("result", call.label, result, ask)
        notes += _new_servers(ask)
    return notes


def _is_read_only(ask: "Ask") -> bool:
    run, count = ask({"type": "run"}), 0
    if run["ask"] or not run["typed"] or run["holder"] != "main":
        return False
    while page := ask({"type": "grants", "start": count})["items"]:
        if any(grant["selection"].startswith("write ") for grant in page):
            return False
        count += len(page)
    return True


def _previewed(call: ToolCall, ask: "Ask") -> Iterator["RecentRefusal"]:
    effects = [("write", {"path": path}) for path in call.paths()[:MAX_PATHS] if _needs_grant(path)]
    if call.searches:
        effects.append(("model.tool", {"tool": "web_search"}))
    return filter(None, (previews.refusal(operation, fields, ask) for operation, fields in effects))


def _needs_grant(path: str) -> bool:
    """The host's files are mounted read-only. In scratch, only the broker can tell."""
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return bool(os.statvfs(path).f_flag & os.ST_RDONLY)


def _recent_refusals(call: ToolCall, ask: "Ask") -> list["RecentRefusal"]:
    refusals: dict[str, RecentRefusal] = {}
    for _ in range(_MAX_PAGES):
        if not (page := ask({"type": "refusals-since"})["items"]):
            break
        refusals |= {refusal["cause"]: refusal for refusal in page}
    # A refused connection cannot know its URL, and one page is a narrower grant than its host.
    url = call.url.partition("#")[0].partition("?")[0].replace("http://", "https://", 1)
    endpoint = f"connect {url.removeprefix('https://').partition('/')[0].lower()}:443"
    return [
        {**refusal, "selection": f"http {shlex.quote(url)}"}
        if url and refusal["selection"] == endpoint
        else refusal
        for refusal in refusals.values()
    ]


def _outside_view(missed: MissedPaths, ask: "Ask") -> str | None:
    if not (missed.failed or missed.suspected or missed.listed):
        return None
    outside = ask(
        {
            "type": "missed",
            "failed": missed.failed,
            "suspected": missed.suspected,
            "listed": missed.listed,
        }
    )
    if not (outside["paths"] or outside["partly_shown"]):
        return None
    run = ask({"type": "run"})
    lines = [
        f"- {quoted(each['path'])}{_origin(each['seen_in'])} is outside this run's view, "
        f"so it looks missing whether or not it exists. {_how_to_show(each, run)}"
        for each in outside["paths"]
    ]
    lines += [
        f"- {quoted(path)} may hold more than is listed here. Another path needs `read PATH`."
        for path in outside["partly_shown"]
    ]
    return "\n".join([_PARTLY_SHOWN, *map(printable, lines[:MAX_EXPLAINED]), _ASK_TO_SHOW])


def _how_to_show(unseen: "UnseenPath", run: "RunInfo") -> str:
    if unseen["selection"] and run["holder"] == "main":
        return f"The user can show it {_now_or_afresh(unseen['selection'], run)}."
    return f"Remedy: {unseen['remedy']}."


def _new_servers(ask: "Ask") -> list[str]:
    return [
        f"enforcer: you can reach the server on port {server['port']}, but the user's browser "
        "cannot, as it is inside the sandbox. If they are to open it, tell them to allow that "
        f"{_now_or_afresh(server['selection'], ask({'type': 'run'}))}."
        for server in ask({"type": "new-servers"})["items"]
    ]


def _origin(seen_in: str | None) -> str:
    return f" (first seen in {seen_in})" if seen_in else ""


def _explain(heading: str, refusals: list["RecentRefusal"], ask: "Ask") -> str:
    run = ask({"type": "run"})
    lines = [heading]
    for refusal in refusals[:MAX_EXPLAINED]:
        seen = _origin(refusal.get("seen_in"))
        lines.append(printable(f"- {refusal['cause']}{seen}. {_remedy(refusal, run)}"))
    if len(refusals) > MAX_EXPLAINED:
        lines.append(f"- and {len(refusals) - MAX_EXPLAINED} more; see `enforcer lease why`.")
    lines.append(
        "Another tool or command would be refused too, and you cannot grant this yourself. "
        "If the task needs it, tell the user exactly what to enter, and wait. Otherwise go on."
    )
    return "\n".join(lines)


def _remedy(refusal: "RecentRefusal", run: "RunInfo") -> str:
    # The user's later grants reach only the main sandbox.
    selection, kind = refusal["selection"], refusal.get("remedy_kind")
    if not selection or run["holder"] != "main" or kind == "other":
        return f"Remedy: {refusal['remedy']}."
    live = previews.one_more_use(refusal["code"], selection)
    how = _how_to_grant(live, run)
    # Some tools save by removing first, so a refused removal names two grants.
    if kind == "removal" and (tree := refusal.get("to_delete")):
        return f"The user can allow deleting it {_how_to_grant(tree, run)}, or replacing it {how}."
    if kind == "removal":
        return f"The user can allow replacing it {how}. No grant lets it be deleted."
    return f"The user can allow it {_now_or_afresh(selection, run, live)}."


def _now_or_afresh(selection: str, run: "RunInfo", live: str | None = None) -> str:
    afresh = "" if run["typed"] else f", or start with --grant {shlex.quote(selection)}"
    return _how_to_grant(live or selection, run) + afresh


def _how_to_grant(selection: str, run: "RunInfo") -> str:
    if run["typed"]:
        return f"by typing (not pasting) [[{selection}]] in a message"
    return f"with `{shlex.join(['enforcer', 'grant', run['run'], selection])}`"
