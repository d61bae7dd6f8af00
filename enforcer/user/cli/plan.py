"""`enforcer plan TEXT`: a model proposes selections, the text vouches for them, you confirm."""

import argparse
import os
import re
import shlex
import sys
import termios
from collections.abc import Mapping
from functools import partial
from typing import BinaryIO

from enforcer.authority.operations import Operation
from enforcer.errors import EnforcerError
from enforcer.text import printable, quoted
from enforcer.user.cli.compiler.chat_client import Endpoint
from enforcer.user.cli.compiler.rounds import Compilation, compile_text
from enforcer.user.cli.compiler.validation import ValidSelection
from enforcer.user.lib.planning import launch, profile_files, profile_trust
from enforcer.user.lib.planning.launch_dirs import locate

MAX_TEXT = 4000
_OPENAI = "https://api.openai.com/v1"
_PASSED_ON = (
    "--profile",
    "--grant",
    "--skill",
    "--env",
    "--credential",
    "--connect-to",
    "--upstream-ca",
)
_SWITCHES = ("--ask", "--quiet")
_CONTEXT_WORDS = 3


def main(arguments: list[str]) -> int:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    options, command = _parser().parse_args(arguments[:split]), arguments[split + 1 :]
    if not options.text.strip() or len(options.text) > MAX_TEXT:
        raise EnforcerError(f"describe the task in 1 to {MAX_TEXT} characters")
    endpoint = _endpoint(options.endpoint)
    dirs = locate(os.getcwd(), os.environ)
    files = [profile_files.load(entry) for entry in profile_files.select(options.profile, dirs)[0]]
    for loaded in files:
        profile_trust.require(loaded, dirs)
    schemas, operations = launch.load_operations(files)
    del operations["device"]  # a model would take any path in the text for one
    summaries = {schema.name: schema.summary for schema in schemas}
    with _terminal() as terminal:
        model = options.model or endpoint.only_model()
        _say(terminal, f"Asking {quoted(model[:80])} at {endpoint.url}")
        complete = partial(endpoint.complete, model)
        outcome = compile_text(options.text, complete, operations, summaries, dirs.origin)
        _show(terminal, outcome, options.text, operations)
        if not outcome.kept:
            raise EnforcerError(
                "nothing to grant; name each place in the text (out/, org/proj, issue 13, "
                "branch fix/a), or use `enforcer run --grant`"
            )
        for loaded in files:
            for name, source in loaded.profile.credentials.items():
                given = f"the credential {quoted(name)}: {source}"
                _say(terminal, f"The profile {quoted(loaded.entry.name)} also sets {given}")
        chosen = _confirm(terminal, outcome.kept)
    if not chosen:
        raise EnforcerError("nothing was granted")
    line = ["run", *_run_options(options), *(w for kept in chosen for w in ("--grant", kept.text))]
    if command:
        # Without -P, a directory named enforcer in the project would run outside the sandbox.
        os.execv(sys.executable, [sys.executable, "-P", "-m", "enforcer", *line, "--", *command])
    print(printable(shlex.join(["enforcer", *line, "--"])))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="enforcer plan",
        usage="%(prog)s TEXT [--endpoint URL] [--model NAME] [RUN OPTION]... [-- COMMAND...]",
        description="Have a model propose selections for a task. What TEXT does not name is "
        "dropped, and you confirm the rest. Then COMMAND runs under them, or, if there is none, "
        "the `enforcer run` line is printed. The options of `enforcer run` are passed on.",
        allow_abbrev=False,
    )
    parser.add_argument("text", metavar="TEXT", help="the task, in your own words")
    parser.add_argument(
        "--endpoint", metavar="URL", help="an OpenAI-compatible API (default: $OPENAI_BASE_URL)"
    )
    parser.add_argument("--model", metavar="NAME", help="needed unless the endpoint has just one")
    for flag in _PASSED_ON:
        parser.add_argument(flag, action="append", default=[], help=argparse.SUPPRESS)
    for flag in _SWITCHES:
        parser.add_argument(flag, action="store_true", help=argparse.SUPPRESS)
    return parser


def _run_options(options: argparse.Namespace) -> list[str]:
    given = {f"--{name.replace('_', '-')}": value for name, value in vars(options).items()}
    words = [word for flag in _PASSED_ON for value in given[flag] for word in (flag, value)]
    return words + [flag for flag in _SWITCHES if given[flag]]


def _endpoint(flag: str | None) -> Endpoint:
    usual = os.environ.get("OPENAI_BASE_URL", "").strip().rstrip("/")
    url = (flag or usual).strip().rstrip("/")
    if not url:
        raise EnforcerError(
            "name a model's API with --endpoint or OPENAI_BASE_URL, "
            f"such as http://localhost:8080/v1 or {_OPENAI}"
        )
    if "@" in url:
        raise EnforcerError("the endpoint cannot hold a login; set OPENAI_API_KEY")
    if not re.fullmatch(r"(?i)https?://[^\s?#]+", url):
        raise EnforcerError(f"{quoted(url)} is not an endpoint such as http://localhost:8080/v1")
    # The key goes only where the environment says that it belongs.
    key = os.environ.get("OPENAI_API_KEY", "").strip() if url == (usual or _OPENAI) else None
    return Endpoint(url, key)


def _terminal() -> BinaryIO:
    try:
        return open("/dev/tty", "r+b", buffering=0)
    except OSError as error:
        raise EnforcerError(
            "a plan is confirmed at a terminal, and there is none; in a script, "
            "use `enforcer run --grant`"
        ) from error


def _say(terminal: BinaryIO, line: str, end: str = "\n") -> None:
    terminal.write((printable(line) + end).encode())


def _show(
    terminal: BinaryIO, outcome: Compilation, text: str, operations: Mapping[str, Operation]
) -> None:
    # First, so that the model's own words cannot push the real list off the screen.
    for proposal, why in outcome.dropped.items():
        _say(terminal, f"dropped {quoted(proposal)}: {why}")
    for number, kept in enumerate(outcome.kept, 1):
        _say(terminal, f"{number:>2}. {kept.text}  ({_reach(kept, operations)})")
        for start, end in sorted({(span.start, span.end) for span in kept.spans}):
            before = "".join(re.findall(r"\S+\s*", text[:start])[-_CONTEXT_WORDS:])
            after = "".join(re.findall(r"\s*\S+", text[end:])[:_CONTEXT_WORDS])
            _say(
                terminal, " ".join(["      from:", *f"{before}[{text[start:end]}]{after}".split()])
            )
    if outcome.passed_over:
        _say(terminal, f"Named in the text, but in no selection: {', '.join(outcome.passed_over)}")


def _reach(kept: ValidSelection, operations: Mapping[str, Operation]) -> str:
    """What the selection's text leaves to defaults."""
    selection = kept.selection
    destination, *others = operations[selection.operation].user_fields
    is_tree = (
        destination.kind in ("path", "url") and selection.patterns[destination.name][-1] == "/"
    )
    notes = ["all below it"] if is_tree else []
    for field in others:
        if selection.patterns[field.name] == field.default:
            any_value = field.default == "*"
            notes.append(f"any {field.name}" if any_value else f"{field.name}={field.default}")
    uses = selection.uses
    notes.append("any number of uses" if uses is None else f"{uses} use{'s' * (uses > 1)}")
    return ", ".join(notes)


def _confirm(terminal: BinaryIO, kept: list[ValidSelection]) -> list[ValidSelection]:
    numbered = {str(number): each for number, each in enumerate(kept, 1)}
    while True:
        # What was typed while the model was thinking is no answer to this list.
        termios.tcflush(terminal, termios.TCIFLUSH)
        _say(terminal, "Grant these? [y, the numbers to keep, or N] ", end="")
        answer = terminal.readline().decode(errors="replace").lower().replace(",", " ").split()
        if answer in (["y"], ["yes"]):
            return kept
        if answer in ([], ["n"], ["no"]):
            return []
        if set(answer) <= numbered.keys():
            return [each for number, each in numbered.items() if number in answer]
