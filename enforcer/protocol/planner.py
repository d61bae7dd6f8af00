"""Between the monitor and the planner."""

from typing import Literal

from enforcer.authority.selections import Selection
from enforcer.authority.sources import Witness
from enforcer.protocol.messages import Model, one_of
from enforcer.protocol.plan import Offer, View


class Begin(Model):
    """The monitor's first message. The reply is a Plan, or Failed."""

    type: Literal["begin"] = "begin"
    # The administrator's entries, or None if the policy has no ceiling. It has no default.
    ceiling: list[str] | None


class Resolve(Model):
    """Resolve a selection's paths and links, and work out what it adds to the view."""

    type: Literal["resolve"] = "resolve"
    id: int
    witness: Witness
    cwd: str
    visible: list[str]  # the view as it is now
    hidden: list[str]
    secrets: list[str]
    writable: list[str]  # where the run could have made links


class Survey(Model):
    """Plan the view of a sandbox that has only these selections."""

    type: Literal["survey"] = "survey"
    id: int
    offers: list[tuple[Selection, Witness]]


class Fitted(Model):
    """The reply to Resolve and to Survey."""

    type: Literal["fitted"] = "fitted"
    id: int
    error: str | None = None
    offers: list[Offer] = []
    view: View = View()  # for Resolve, only what is to be added
    notices: list[str] = []


class TakeCredential(Model):
    """Read a secret, and keep it for the gateway under this id. The reply is CredentialTaken."""

    type: Literal["take-credential"] = "take-credential"
    id: int
    # The scope whose login is meant. If None, one descriptor: a `control.CredentialSource` follows.
    login: str | None


class CredentialTaken(Model):
    """Holds no secret."""

    type: Literal["credential-taken"] = "credential-taken"
    id: int
    error: str | None = None
    name: str = ""
    source: str = ""  # as the user gave it
    origin: str = ""  # where it was found
    files: list[str] = []  # that hold it
    notices: list[str] = []


TO_PLANNER = one_of(Resolve | Survey | TakeCredential)
FROM_PLANNER = one_of(Fitted | CredentialTaken)
