"""Drafts a profile from a run. Anything that the user did not grant is commented out."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator

from enforcer.authority.state import MAIN_HOLDER
from enforcer.journal import narrate
from enforcer.journal.digest import Digest
from enforcer.journal.records import Record
from enforcer.text import printable

# These are not journalled one by one, so nothing shows that such a grant went unused.
_USE_NOT_RECORDED = frozenset({"read", "device"})
_CHANNEL_COMMENTS = {
    "approval": "  # approved for that run only",
    "terminal": "  # typed during that run",
    "command": "  # granted during that run",
}


def profile(run: str, records: Iterable[Record]) -> Iterator[str]:
    """The lines of a TOML file."""
    digest = Digest()
    for record in records:
        digest.add(record)
    program = narrate.shell_word(digest.started.text("program")) if digest.started else "a command"
    yield "# A draft. Read each line before you use it with --profile."
    if digest.started:
        yield f"# Relative paths are as seen from {narrate.shell_word(digest.started.text('cwd'))}"
        if others := [name for name in digest.started.texts("profiles") if name != "default"]:
            yield f"# It may need what these describe: {', '.join(map(narrate.shell_word, others))}"
    if digest.lost:
        yield f"# The journal lacks {digest.lost:,} record(s), so this may lack uses and refusals."
    for workflow in digest.workflows:
        yield f"# The run was also held to a workflow: {narrate.describe(workflow).headline}"
    yield f"description = {_string(printable(f'What {program} used in run {run}'))}"
    yield ""
    yield "grants = ["
    yield from _granted(digest)
    yield from _refused(digest)
    yield "]"


def _granted(digest: Digest) -> Iterator[str]:
    needed, unused = digest.needed(), []
    for name, grant in digest.grants.items():
        selection = grant.text("selection")
        # An MCP server's own grants were never the command's.
        if grant.text("parent") or grant.text("holder") not in ("", MAIN_HOLDER) or not selection:
            continue
        if name in needed or grant.text("operation") in _USE_NOT_RECORDED:
            channel = grant.witness.channel if grant.witness else ""
            yield _entry(selection, live=True) + _CHANNEL_COMMENTS.get(channel, "")
        else:
            unused.append(selection)
    if unused:
        yield ""
        yield "    # Granted, but never used:"
        yield from (_entry(selection, live=False) for selection in unused)


def _refused(digest: Digest) -> Iterator[str]:
    wanted: Counter[str] = Counter()
    left_out = digest.refusals_left_out
    for refusal in digest.refusals.values():
        selection = refusal.first.text("selection")
        if refusal.first.others:
            left_out += refusal.times
        elif selection:
            wanted[selection] += refusal.times
    if wanted:
        yield ""
        yield "    # Refused. The command chose these, and what it read may have steered it."
        yield "    # Take the # away only where you mean to allow it:"
    for selection, times in wanted.items():
        yield f"{_entry(selection, live=False)}  # {times:,} {'try' if times == 1 else 'tries'}"
    if left_out:
        yield f"    # {left_out:,} more refusals are left out."


def _entry(selection: str, *, live: bool) -> str:
    if any("\ud800" <= character <= "\udfff" for character in selection):
        return f"    # A profile cannot hold a name that is not UTF-8: {printable(selection)}"
    return f"    {'' if live else '# '}{_string(selection)},"


def _string(text: str) -> str:
    # JSON's escapes are all TOML's too. What it leaves invisible is spelled out for the reviewer.
    literal = json.dumps(text, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08X}" for c in literal)
