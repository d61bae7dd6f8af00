"""A run as one HTML page that loads nothing and runs nothing."""

import base64
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC
from importlib import resources

import jinja2
from markupsafe import Markup

from enforcer.journal import narrate
from enforcer.journal.digest import Digest
from enforcer.journal.records import Record
from enforcer.journal.verify import Verdict
from enforcer.text import printable
from enforcer.user.lib.diff.listing import Listing

MAX_ROWS = 2000
MAX_LEASES = 500
MAX_STEPS = 10
MAX_FILES = 1000


@dataclass
class _Lease:
    issued: Record
    steps: list[Record] = field(default_factory=list)

    @property
    def shown(self) -> Record:
        """Its first use has the real values, and the fields that the user does not own."""
        return next((step for step in self.steps if step.event == "consumed"), self.issued)


def page(records: Iterable[Record], verdict: Verdict, changed: Listing) -> Iterator[str]:
    digest, timeline, rows, issued = Digest(), list[Record](), 0, 0
    leases: dict[str, _Lease] = {}
    for record in records:
        digest.add(record)
        if record.event == "checkpoint":
            continue
        rows += 1
        if len(timeline) < MAX_ROWS:
            timeline.append(record)
        if record.event == "issued":
            issued += 1
            if len(leases) < MAX_LEASES:
                leases[record.text("lease")] = _Lease(record)
        elif (lease := leases.get(record.text("lease"))) and len(lease.steps) < MAX_STEPS:
            lease.steps.append(record)
    style = _packaged("report.css")
    return _template().generate(
        style=Markup(style),
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        verdict=verdict,
        digest=digest,
        changed=changed,
        timeline=timeline,
        observed={r.text("observation"): r for r in timeline if r.event == "observed"},
        rows=rows,
        leases=leases,
        issued=issued,
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        # Escaping alone would let a name turn the text around it with a direction override.
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals["narrate"] = narrate
    environment.filters["number"] = "{:,}".format
    environment.filters["utc"] = lambda moment, form: moment.astimezone(UTC).strftime(form)
    return environment.from_string(_packaged("report.html"))


def _packaged(name: str) -> str:
    return resources.files("enforcer.user.cli").joinpath(name).read_text("utf-8")
