"""At launch: how each server will be started, and what its sandbox shows."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from enforcer.agents.mcp import launcher
from enforcer.authority.kinds import KINDS
from enforcer.authority.kinds.base import Malformed, Origin, escape
from enforcer.authority.operations import Operation
from enforcer.authority.sources import Source, Witness
from enforcer.config import stand_ins
from enforcer.config.files import follow
from enforcer.config.hiding import Hiding
from enforcer.config.mcp import Server
from enforcer.config.offers import accept, patterns_of
from enforcer.config.places import Places, locate
from enforcer.config.profile import ViewSection
from enforcer.config.view import plan_view
from enforcer.daemon import launch as launches
from enforcer.daemon.launch import Launch, Offer, Plan
from enforcer.errors import EnforcerError
from enforcer.text import quoted

# Where programs and interpreters look for code.
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH")


class Start(NamedTuple):
    """What the launcher is told."""

    command: list[str]
    directory: str
    variables: dict[str, str]


class Planner:
    def __init__(
        self,
        launch: Launch,
        plan: Plan,
        section: ViewSection,
        operations: Mapping[str, Operation],
        forbidden: Sequence[str],
        hiding: Hiding,
    ) -> None:
        self._launch = launch
        self._plan = plan
        self._section = section
        self._operations = operations
        self._forbidden = forbidden
        self._hiding = hiding
        self._places = locate(launch.cwd, launch.environment)
        self._writable = patterns_of(plan.offers, "write")
        self.code: list[str] = []  # files to protect from the trees that are granted later

    def start(self, name: str, server: Server) -> Start:
        plan = self._plan
        command = [_anchored(word, self._places.origin) for word in server.command]
        path = server.environment.get("PATH", plan.environment["PATH"])
        entries = [os.path.join(plan.cwd, entry) for entry in path.split(":")]
        found = None if "/" in command[0] else shutil.which(command[0], path=":".join(entries))
        command[0] = found or (
            os.path.join(plan.cwd, command[0]) if "/" in command[0] else command[0]
        )
        if not (server.credentials or server.grants):
            return Start(command, plan.cwd, server.environment)
        # It holds more than the run does, so nothing that the run can write may become its code.
        for file in _files_in(command):
            if _can_change(file, self._writable):
                raise EnforcerError(
                    f"mcp.{name}: the run may write {quoted(file)}, and so could take this "
                    "server's credentials and grants; keep the server elsewhere, or grant less"
                )
            self.code.append(file)
        given = plan.environment | server.environment
        paths = {key: self._out_of_reach(given[key]) for key in _SEARCH_PATHS if key in given}
        return Start(command, "/", server.environment | paths)

    def sandbox(self, name: str, server: Server, start: Start) -> launches.Server:
        plan = self._plan
        offers = offers_of(
            name, server, self._operations, self._places, self._forbidden, self._launch.environment
        )
        readable = [*self._section.readable, *map(escape, _files_in(start.command[1:]))]
        # No cache is shared with the run, which could leave code there for the server to load.
        section = self._section.model_copy(update={"readable": readable, "persistent": []})
        launch = self._launch.model_copy(update={"command": start.command})
        view, _ = plan_view(
            launch,
            section,
            [*plan.offers, *offers],
            self._places,
            plan.environment | start.variables,
            self._forbidden,
            self._hiding,
        )
        view = view.model_copy(update={"files": plan.view.files})
        view, _ = stand_ins.added(view, self._hiding)
        command = [sys.executable, "-I", "-S", launcher.__file__]
        return launches.Server(
            command=command,
            offers=offers,
            view=view,
            is_privileged=bool(server.credentials or server.grants),
        )

    def _out_of_reach(self, search_path: str) -> str:
        """The project goes too, since it may be granted later."""
        project = self._plan.project
        writable = [*self._writable, *([escape(project) + "/"] if project else [])]
        entries = (os.path.join(self._plan.cwd, entry) for entry in search_path.split(":"))
        return ":".join(entry for entry in entries if not _can_change(entry, writable))


def _can_change(path: str, writable: Sequence[str]) -> bool:
    try:
        route = follow(path)
    except OSError:
        return True
    steps = [*route.links, route.real]
    return any(KINDS["path"].covers(each, step) for each in writable for step in steps)


def offers_of(
    name: str,
    server: Server,
    operations: Mapping[str, Operation],
    places: Places,
    forbidden: Sequence[str],
    outside: Mapping[str, str],
) -> list[Offer]:
    """The server's own grants. Raises Malformed."""
    offers = []
    for index, text in enumerate(server.grants):
        place = f"mcp.{name}.grants[{index}]"
        witness = Witness(Source.USER, "profile", place, text)
        try:
            offers += accept(
                text, witness, operations, places.origin, places.project, forbidden, outside
            )
        except Malformed as error:
            raise Malformed(f"{place}: {error}") from error
    return offers


def _anchored(word: str, origin: Origin) -> str:
    if word.startswith("~/"):
        return origin.home + word[1:]
    if word in (".", "..") or word.startswith(("./", "../")):
        return os.path.normpath(os.path.join(origin.cwd, word))
    return word


def _files_in(words: Sequence[str]) -> list[str]:
    return [word for word in words if os.path.isabs(word) and os.path.isfile(word)]
