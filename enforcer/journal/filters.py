"""The filters of `enforcer journal show`."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import NamedTuple

from enforcer.authority.kinds.base import escape, matches
from enforcer.journal.records import Record

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class Filter(NamedTuple):
    """A record must meet each criterion that is given, in any one of its alternatives."""

    events: Sequence[str] = ()
    operations: Sequence[str] = ()
    destinations: Sequence[str] = ()
    since: datetime | None = None
    until: datetime | None = None

    def accepts(self, record: Record) -> bool:
        if not self.accepts_event(record.event):
            return False
        if (self.since and record.time < self.since) or (self.until and record.time > self.until):
            return False
        if self.operations and not self.accepts_operation(record.text("operation")):
            return False
        if self.destinations:
            # A question has only its selection, and an observation may have chosen a destination.
            named = [record.destination or record.text("selection"), *record.texts("samples")]
            places = [text.casefold() for text in chain(named, *record.lists("results").values())]
            wanted = [text.casefold() for text in self.destinations]
            return any(
                _matches_destination(text, place) for text in wanted for place in places if place
            )
        return True

    def accepts_event(self, event: str) -> bool:
        return not self.events or event in self.events

    def accepts_operation(self, operation: str) -> bool:
        return not self.operations or any(_wildcard(each, operation) for each in self.operations)


def moment(text: str) -> datetime:
    """An ISO 8601 date or time, local unless it has a zone, or an age such as `10m`."""
    try:
        if age := re.fullmatch(r"([0-9]+) ?([smhdw])", text.strip()):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
        return datetime.fromisoformat(text.strip()).astimezone()
    except OverflowError as error:
        raise ValueError(text) from error


def _matches_destination(text: str, destination: str) -> bool:
    return _wildcard(text, destination) if "*" in text else text in destination


def _wildcard(pattern: str, text: str) -> bool:
    return matches("*".join(map(escape, pattern.split("*"))), text)
