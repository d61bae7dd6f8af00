"""The text of an approval prompt. It decides nothing."""

import json
import re

from enforcer.authority import denials, tool_calls
from enforcer.authority.codes import Code
from enforcer.authority.denials import Denial
from enforcer.authority.operations import Effect
from enforcer.authority.selections import Selection
from enforcer.authority.sources import Source
from enforcer.authority.state import State
from enforcer.protocol.messages import WantLogin
from enforcer.protocol.processes import ProcessInfo
from enforcer.service.monitor.views import Sight
from enforcer.text import quoted

_MAX_CONTENT = 100
# Matches repeated spaces, non-ASCII characters other than letters, and invisible letters.
_BLANK = re.compile(r" (?= )|[^\w\0-\x7f]|[\u115f\u1160\u3164\uffa0]")
_WHY: dict[Code, str] = {
    "budget-spent": "its grant has no uses left",
    "grant-expired": "its grant has expired",
    "grant-revoked": "you revoked its grant",
    "protected": "PROTECTED: a program outside the run may execute or trust this file",
}
_DIRECTORY = [
    ("once", "one save of ANY file in or below this directory"),
    ("for the run", "any change in or below it, deleting too"),
    ("either way", "the run can read all of it"),
]
_UNREVIEWED = (
    "PROTECTED",
    "files there land UNREVIEWED, and a program outside the run may execute or trust them",
)
_WHOLE_TOOL = [
    ("once", "this one call"),
    ("for the run", "EVERY call of this tool, with any arguments"),
]
_UNSEEN = {"hidden": "HIDDEN from the run", "outside": "outside the run's view"}


def lines(
    state: State,
    effect: Effect,
    denial: Denial,
    process: ProcessInfo | None,
    seen_in: str | None,
    *,
    unlinks: bool,
    sight: Sight,
    once: Selection,
    leads_to: str | None = None,
) -> list[str]:
    operation = state.operations[effect.operation]
    rows = [("operation", effect.operation)]
    for each in (each for each in operation.fields if each.name in effect.fields):
        value = effect.fields[each.name]
        if each.owner is Source.USER:
            rows += [(each.name, quoted(value)), *_cautions(each.kind, value)]
        else:
            start = quoted(value[:_MAX_CONTENT])
            rows.append((each.name, f"{start} (not limited by your answer)"))
    is_tree = effect.operation == "write" and effect.fields["path"].endswith("/")
    if sight != "seen":
        what = "all that is in or below it" if is_tree else "what is there"
        rows.append(("also shows", f"it is {_UNSEEN[sight]}; a yes lets the run READ {what}"))
    if is_tree:
        rows += _DIRECTORY + [_UNREVIEWED] * (effect.protected_by is not None)
    elif unlinks:
        rows += _removal(state, effect)
    if operation.brings:
        rows.append(("with", f"{', '.join(operation.brings)} there, for the run"))
    if step := operation.follow_up:
        rows.append(("then", f"{step.operation} for the new item, for {step.seconds / 60:g} min"))
    if operation.is_download and once.ttl:
        rows += _install(
            operation.fields[1].kind, once.patterns["package"], once.ttl, denial, leads_to
        )
    elif tool_calls.offers_whole_tool(effect, denial, leads_to):
        rows += _WHOLE_TOOL
    elif leads_to and not operation.is_download:
        rows.append(("next", f"probably {quoted(leads_to)}, which a yes does not allow"))
    rows += _process(process)
    rows.append(("why", _WHY.get(denial.code, "you have not granted it")))
    if seen_in:
        rows.append(("first seen", f"in {seen_in}"))
    return _table(rows)


def login_lines(
    request: WantLogin, process: ProcessInfo | None, run: str, once_seconds: float
) -> list[str]:
    name = request.scope
    rows = [
        ("credential", f"your own login for {quoted(name)}, from its client or git's helper"),
        ("a yes", "adds it to the requests there that you have granted; the run never sees it"),
        ("once", f"is for {once_seconds / 60:.0f} minutes, so that the command can finish"),
        ("or run", f"enforcer credential {run} {name}=env:VARIABLE"),
        *_process(process),
        ("why", f"{quoted(request.host)} wants a login for {quoted(request.operation)}"),
    ]
    return _table(rows)


def _process(process: ProcessInfo | None) -> list[tuple[str, str]]:
    if not process:
        return []
    above = [each["name"] for each in process["ancestors"][:-1][:3]]
    started = f", under {' < '.join(above)}" if above else ""
    return [("process", f"{process['name']} ({process['exe'] or '?'}){started}")]


def _table(rows: list[tuple[str, str]]) -> list[str]:
    width = max(len(label) for label, _ in rows)
    return [f"{label:<{width}}  {_escape_blanks(text)}" for label, text in rows]


def _install(
    kind: str, packages: str, seconds: float, denial: Denial, by_client: str | None
) -> list[tuple[str, str]]:
    what = "ANY package" if packages == "*" else quoted(packages)
    if kind == "go-module" and packages != "*":
        what += " and EVERY module below it"
    rows = [
        ("a yes allows", f"{what} from there, and the files that it lists on any host"),
        ("once", f"is for {seconds / 60:.0f} minutes, so that the install can finish"),
    ]
    if kind == "go-module" and packages == "*":
        rows.append(("a public proxy", "passes a module's path on to ANY host that the path names"))
    if by_client:
        rows.append(("source", f"your own settings; {quoted(by_client)} names it too"))
    elif denial.code == "not-granted" and denial.field != "package":
        rows.append(("source", "the run chose it; it was NOT found in your own settings"))
    return rows


def _removal(state: State, effect: Effect) -> list[tuple[str, str]]:
    """A yes helps a tool that saves by removing first, but it does not let `rm` work."""
    tree = denials.selection_to_delete(state, effect)
    caution = f" ({denials.UNREVIEWED})" * denials.is_in_protected_tree(effect)
    return [
        ("removal", "a yes lets it be replaced, NOT deleted: otherwise it is put back"),
        ("to delete", f"grant {quoted(tree)} instead{caution}" if tree else denials.ONLY_OUTSIDE),
    ]


def _cautions(kind: str, value: str) -> list[tuple[str, str]]:
    """Rows for what the user could not see from the value itself."""
    rows = [] if value.isascii() else [("spelled", ascii(value))]
    if kind == "url" and value.endswith("/"):
        rows.append(("", "and every URL below it"))
    if kind == "arguments" and None in json.loads(value).values():
        rows.append(("", "null stands for any value at all"))
    return rows


def _escape_blanks(text: str) -> str:
    """With blanks of any kind, a value could wrap around and pass for a row of ours."""
    return _BLANK.sub(lambda blank: f"\\u{ord(blank[0]):04x}", text)
