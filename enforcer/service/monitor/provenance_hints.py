"""Where a value first appeared, going by what the run reports.

The run can lie about this, so a hint decides nothing. It only adds a warning to a message.
"""

import re
from collections import deque

from enforcer.authority.kinds import KINDS
from enforcer.authority.operations import Effect
from enforcer.authority.state import State

MAX_TEXT = 32_768
MAX_TOOL = 200
_KEPT_CHARACTERS = 2_000_000
_KEPT_TEXTS = 4000
_SHORTEST, _LONGEST = 3, 2048


class _RecentTexts:
    def __init__(self) -> None:
        self._texts: deque[tuple[str, str]] = deque()
        self._size = 0

    def __bool__(self) -> bool:
        return bool(self._texts)

    def add(self, origin: str, text: str) -> None:
        self._texts.append((origin[:MAX_TOOL], text[:MAX_TEXT].lower()))
        self._size += len(self._texts[-1][1])
        while self._size > _KEPT_CHARACTERS or len(self._texts) > _KEPT_TEXTS:
            self._size -= len(self._texts.popleft()[1])

    def first_with(self, words: set[str]) -> str | None:
        for origin, text in self._texts:
            # `org/proj` is not mentioned by `org/proj2`.
            if any(w in text and re.search(rf"{re.escape(w)}(?![\w-])", text) for w in words):
                return origin
        return None


class ProvenanceHints:
    def __init__(self) -> None:
        self.prompts = _RecentTexts()
        self.results = _RecentTexts()

    def origin(self, state: State, effect: Effect, name: str | None) -> str | None:
        """The tool result that first had this field's value (by default, the destination's).

        None if there is none, or if a prompt mentions the value too.
        """
        operation = state.operations.get(effect.operation)
        if operation is None or not self.results:
            return None
        field = next((f for f in operation.fields if f.name == name), operation.destination)
        value, kind = effect.fields.get(field.name, ""), KINDS[field.kind]
        forms = {value, kind.display(kind.literal(value), state.origin)}
        if field.kind == "endpoint":
            forms.add(value.rpartition(":")[0])
        words = {form.lower().rstrip("/") for form in forms}
        words = {word for word in words if _SHORTEST <= len(word) <= _LONGEST}
        tool = self.results.first_with(words)
        if tool is None or self.prompts.first_with(words) is not None:
            return None
        return f"a result of {tool}" if tool else "a tool result"
