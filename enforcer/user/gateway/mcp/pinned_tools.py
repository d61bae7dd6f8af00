"""A server's tools as the user accepted them. The model never sees a word that is not pinned."""

import asyncio
import re
import shlex
from collections.abc import Callable

from enforcer.authority.denials import Denial
from enforcer.authority.operations import Effect
from enforcer.authority.selections import as_flag
from enforcer.authority.sources import Source
from enforcer.config.mcp_operations import ACCEPT, USE
from enforcer.protocol.gateway import Listing
from enforcer.protocol.messages import Outcome
from enforcer.text import quoted
from enforcer.user.gateway.mcp import rpc
from enforcer.user.gateway.mcp.pins import RemotePin
from enforcer.user.gateway.mcp.rpc import Json, RpcError
from enforcer.user.gateway.mcp.session import Session
from enforcer.user.gateway.monitor_client import Actor, Denied

LISTING_SECONDS = 120
# Icons and `_meta` point a client at further things to load, so they are left out.
_KEPT = ("name", "title", "description", "inputSchema", "outputSchema", "annotations")
# No slash, so that a tool cannot pass for a resource or a prompt in a grant.
_TOOL_NAME = re.compile(r"[A-Za-z0-9_.:-]{1,128}")
_NAMES_SHOWN = 5


class PinnedTools:
    def __init__(self, name: str, pin: RemotePin) -> None:
        self.watchers: set[Callable[[], None]] = set()
        self._name = name
        self._pin = pin
        self._pinned = Listing({})
        self._offered = Listing({})
        self._changed: list[str] = []
        self._loaded_from: Session | None = None
        self._recorded: tuple[str, str] | None = None
        self._loading = asyncio.Lock()

    @property
    def instructions(self) -> str:
        return self._pinned.instructions

    @property
    def tools(self) -> list[Json]:
        """A changed tool keeps its pinned description, so that a call can be told of the change."""
        pinned = self._pinned.tools
        return [pinned[name] for name in self._offered.tools if name in pinned]

    def invalidate(self) -> None:
        if self._loaded_from:
            self._loaded_from = None
            self._tell_watchers()

    async def load(self, session: Session, actor: Actor, *, afresh: bool = False) -> None:
        async with self._loading:
            if afresh or self._loaded_from is not session:
                await self._fetch(session, actor)
            if self._is_pending:
                await self._accept_if_granted(actor)

    async def tool(self, name: str, actor: Actor) -> Json:
        """Raises Denied if it has changed, unless the user now accepts that."""
        if name not in self._offered.tools:
            raise RpcError(f"it has no tool {quoted(name[:128])}", rpc.INVALID_PARAMS)
        offered = self._offered
        if name in self._changed:
            denial = self._denial()
            try:
                await self._accept(offered, actor)
            except Denied:
                raise Denied(denial) from None
        return offered.tools[name]

    @property
    def _is_pending(self) -> bool:
        return bool(self._changed) or self._offered.instructions not in ("", self.instructions)

    async def _fetch(self, session: Session, actor: Actor) -> None:
        self._loaded_from = session  # first, so that a change from now on outdates this list
        try:
            offered = await _listing(session)
            if (pinned := await self._pin.read()) is None:
                await self._pin.write(offered, accepted=True)
        except BaseException:
            self._loaded_from = None
            raise
        self._settle(offered, offered if pinned is None else pinned)
        state = "new" if pinned is None else "changed" if self._is_pending else "same"
        if self._record(actor, state) and self._is_pending:
            await self._pin.write(offered, accepted=False)
            if not await self._accept_if_granted(actor):
                actor.refused(self._acceptance(offered), self._denial())

    def _settle(self, offered: Listing, pinned: Listing) -> None:
        self._offered, self._pinned = offered, pinned
        self._changed = offered.changes_from(pinned)

    async def _accept_if_granted(self, actor: Actor) -> bool:
        """Asks nobody, since a client that is starting up will not wait for an answer."""
        offered = self._offered
        try:
            await actor.check("preview", [self._acceptance(offered)])
            await self._accept(offered, actor)
        except Denied:
            return False
        return True

    async def _accept(self, offered: Listing, actor: Actor) -> None:
        await actor.check("use", [self._acceptance(offered)])
        await self._pin.write(offered, accepted=True)
        self._settle(self._offered, offered)
        self._record(actor, "accepted")
        self._tell_watchers()

    def _acceptance(self, offered: Listing) -> Effect:
        return Effect(ACCEPT.name, {"server": self._name, "tools": offered.digest})

    def _denial(self) -> Denial:
        names = ", ".join(self._changed[:_NAMES_SHOWN]) or "its instructions"
        more = " and more" * (len(self._changed) > _NAMES_SHOWN)
        selection = f"{ACCEPT.name} {self._name} tools={self._offered.digest}"
        compare = shlex.join(["diff", self._pin.path, self._pin.offered_path])
        return Denial(
            "tools-changed",
            f"the MCP server {quoted(self._name)} has changed {names}{more} since it was pinned "
            f"(see `{compare}`)",
            f"the user can accept the change with {as_flag(selection)}",
            selection,
        )

    def _record(self, actor: Actor, state: str) -> bool:
        """False if the journal already has this."""
        digest = self._offered.digest
        if self._recorded and self._recorded[0] == digest and state in ("same", self._recorded[1]):
            return False
        self._recorded = digest, state
        detail: dict[str, str | int] = {
            "source": Source.SCHEMA.value,
            "sha256": digest,
            "tools": len(self._offered.tools),
            "pin": state,
        }
        effect = Effect(USE.name, {"server": self._name})
        actor.monitor.send(Outcome(event="described", effect=effect, detail=detail))
        return True

    def _tell_watchers(self) -> None:
        for watcher in list(self.watchers):
            watcher()


async def _listing(session: Session) -> Listing:
    listed: list[Json] = []
    try:
        async with asyncio.timeout(LISTING_SECONDS):
            if "tools" in session.capabilities:
                listed = await session.list_all("tools/list", "tools")
    except TimeoutError:
        raise RpcError(f"it did not list its tools within {LISTING_SECONDS} s") from None
    tools = {
        tool["name"]: rpc.only(tool, *_KEPT)
        for tool in listed
        if isinstance(tool.get("name"), str) and _TOOL_NAME.fullmatch(tool["name"])
    }
    return Listing(tools, session.instructions)
