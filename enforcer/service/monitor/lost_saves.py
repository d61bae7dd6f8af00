"""Which outcomes mean that written data was lost, and which saves still await their outcome."""

from enforcer.authority.operations import Effect
from enforcer.authority.state import Grant
from enforcer.protocol.messages import Outcome

_MAX_OPEN = 100  # for each sandbox; a chmod spends a use too, and has no outcome


def is_loss(outcome: Outcome) -> bool:
    """A save that was cut off counts, even by an expiry: the program saw its writes succeed."""
    return outcome.effect.operation == "write" and outcome.event in ("failed", "cut-off")


class OpenSaves:
    """Saves with no outcome yet, so that they can be reported if the broker dies."""

    def __init__(self) -> None:
        self._paths: dict[str, dict[str, None]] = {}  # by holder, oldest first

    def used(self, grant: Grant, path: str) -> None:
        if grant.operation != "write":
            return
        if grant.uses is None and grant.patterns["path"].endswith("/"):
            return  # a standing tree is written in place
        paths = self._paths.setdefault(grant.holder, {})
        paths[path] = None
        if len(paths) > _MAX_OPEN:
            del paths[next(iter(paths))]

    def reported(self, holder: str, outcome: Outcome) -> None:
        if outcome.event in ("saved", "collided", "restored") or is_loss(outcome):
            self._paths.get(holder, {}).pop(outcome.effect.fields.get("path", ""), None)

    def abandoned(self, holder: str) -> list[Outcome]:
        reason = "the broker died before it confirmed the save, so the file may be incomplete"
        return [
            Outcome(
                event="failed", effect=Effect("write", {"path": path}), detail={"reason": reason}
            )
            for path in self._paths.pop(holder, ())
        ]
