"""How a grant or a lease is shown to a person."""

import shlex
from collections.abc import Sequence

from enforcer.text import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from enforcer.protocol import control, sandbox

    Held = sandbox.GrantInfo | control.GrantInfo


def one_selection(words: Sequence[str]) -> str:
    """Joins a selection that was given either as one quoted argument or as several."""
    return words[0] if len(words) == 1 else shlex.join(words)


def row(held: "Held") -> str:
    return printable(f"{held['id']:<4} {held['selection']}  ({remaining(held)})")


def remaining(held: "Held") -> str:
    """What is left of a grant or a lease."""
    uses, seconds = held["uses_left"], held["seconds_left"]
    notes = ["any number of uses" if uses is None else f"{uses} use{'s' * (uses != 1)} left"]
    if seconds is not None:
        notes.append(f"for {seconds:.0f} s")
    if held["grant"]:
        notes.append(f"under {held['grant']}")
    if (holder := held.get("holder", "main")) != "main":
        notes.append(f"held by {holder}")
    return printable(held.get("ended") or ", ".join(notes))


def age(seconds: float) -> str:
    minutes, seconds = divmod(max(int(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{seconds:02}s"
