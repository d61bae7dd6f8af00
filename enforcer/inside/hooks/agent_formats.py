"""How each agent describes a tool call to a hook, and how it wants to be answered."""

import os
from collections.abc import Iterator

from enforcer.protocol.wire import Message

AGENTS = ("claude", "codex", "gemini")
PROMPT = ("UserPromptSubmit", "BeforeAgent")
BEFORE = ("PreToolUse", "BeforeTool")
AFTER = ("PostToolUse", "PostToolUseFailure", "AfterTool")

_PATH_KEYS = {
    **dict.fromkeys(("Write", "Edit", "MultiEdit", "write_file", "replace"), "file_path"),
    "NotebookEdit": "notebook_path",
}
_READ_KEYS = {
    **dict.fromkeys(("Read", "read_file"), "file_path"),
    **dict.fromkeys(("Glob", "Grep", "view_image"), "path"),
    **dict.fromkeys(("glob", "grep_search", "list_directory"), "dir_path"),
}
_SHELLS = ("Bash", "run_shell_command")
_PATCH_LINES = ("*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: ")
_SEARCHES = ("WebSearch", "google_web_search")
_FETCHES = ("WebFetch", "web_fetch")
_SUBJECT_KEYS = ("file_path", "notebook_path", "url")


class ToolCall:
    def __init__(self, event: Message) -> None:
        given = event.get("tool_input")
        self.name = str(event.get("tool_name", ""))
        self._input = given if isinstance(given, dict) else {}
        self.cwd = str(event.get("cwd") or os.getcwd())

    @property
    def searches(self) -> bool:
        return self.name in _SEARCHES

    @property
    def command(self) -> str:
        return self._text("command") if self.name in _SHELLS else ""

    @property
    def reads(self) -> str:
        """The file or directory that this tool reads, if it names one."""
        return self._text(_READ_KEYS.get(self.name, ""))

    @property
    def fails_unhooked(self) -> bool:
        """Codex calls no hook after this tool fails, so a hint must come before it."""
        return self.name == "view_image"

    @property
    def url(self) -> str:
        """The URL, if this tool fetches one page from inside the run."""
        return self._text("url") if self.name in _FETCHES else ""

    @property
    def label(self) -> str:
        """Names the call. It leaves out commands and URL queries, which may hold secrets."""
        subject = next(filter(None, map(self._text, _SUBJECT_KEYS)), "")
        return f"{self.name} {subject.partition('?')[0]}".strip()

    def paths(self) -> list[str]:
        """The files that the call would change, as far as its arguments tell."""
        names = [self._text(_PATH_KEYS.get(self.name, ""))]
        if self.name == "apply_patch":
            lines = (line.rstrip() for line in self._text("command").split("\n"))
            names = [line.partition(": ")[2] for line in lines if line.startswith(_PATCH_LINES)]
        paths = (os.path.join(self.cwd, os.path.expanduser(name)) for name in names if name)
        return list(dict.fromkeys(map(os.path.realpath, paths)))

    def _text(self, key: str) -> str:
        value = self._input.get(key)
        return value if isinstance(value, str) else ""


def text_of(value: object) -> str:
    return "\n".join(dict.fromkeys(_texts_in(value)))


def _texts_in(value: object) -> Iterator[str]:
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            pending += reversed(value.values() if isinstance(value, dict) else value)


def denial(agent: str, reason: str) -> Message:
    if agent == "gemini":
        # Without `systemMessage`, Gemini does not show the user that a call was stopped.
        return {"decision": "deny", "reason": reason, "systemMessage": reason.rpartition("\n")[0]}
    verdict = {"permissionDecision": "deny", "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **verdict}}


def context(event: Message, text: str) -> Message:
    name, response = event["hook_event_name"], event.get("tool_response")
    if name == "AfterTool" and isinstance(response, dict) and response.get("error"):
        # Gemini drops the context of a failed call, but lets a hook replace the result.
        return {"decision": "deny", "reason": f"{response.get('llmContent')}\n\n{text}"}
    return {"hookSpecificOutput": {"hookEventName": name, "additionalContext": text}}
