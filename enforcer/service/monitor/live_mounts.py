"""Has a held or granted file mounted for a broker, which cannot mount."""

from collections.abc import Callable, Sequence
from pathlib import Path

from enforcer import locations
from enforcer.authority.state import SERVER_PREFIX
from enforcer.errors import EnforcerError
from enforcer.privileged.sandbox import cover as covering
from enforcer.privileged.sandbox.view import Roots
from enforcer.protocol.messages import Cover, Covered, MountFiles
from enforcer.protocol.wire import Channel, Message
from enforcer.service.monitor.event_loop import Line
from enforcer.service.monitor.planner_client import PATIENCE_SECONDS
from enforcer.service.monitor.sandbox_lifecycle import Holder, Run
from enforcer.user.lib.guard import waiting
from enforcer.user.lib.undo import store


def cover(run: Run, asker: Holder, broker: Line, request: Cover) -> None:
    for holder in [each for each in run.holders.values() if not each.roots]:
        holder.hear_init_out()
    targets = [
        covering.Target(Roots(*each.roots[:2]), each.roots[2], each.plan.view, each is asker)
        for each in run.holders.values()
        if each.roots and not each.is_over and _is_shown(request, each, asker)
    ]
    directory = store.location(Path(locations.state_directory()), run.user.uid, run.id)
    path, item = request.path, request.item and f"{directory}/{waiting.DIRECTORY}/{request.item}"
    _mount(run, broker, request.id, targets, lambda: covering.main(run.user, path, item, targets))


def mount_files(run: Run, asker: Holder, broker: Line, request: MountFiles) -> None:
    if not asker.roots:
        asker.hear_init_out()
    if not asker.roots or asker.is_over:
        broker.send(Covered(id=request.id, error=None).model_dump())  # nobody is left to look
        return
    own = covering.Target(Roots(*asker.roots[:2]), asker.roots[2], asker.plan.view, True)
    _mount(run, broker, request.id, [own], lambda: covering.mirror(run.user, request.names, own))


def _mount(
    run: Run,
    broker: Line,
    number: int,
    targets: Sequence[covering.Target],
    make: Callable[[], None],
) -> None:
    errors: list[str | None] = ["its mount could not be made"]

    def work(monitor: Channel) -> None:
        try:
            make()
        except OSError as error:
            raise EnforcerError(error.strerror) from error
        monitor.send({"type": "covered"})

    def hear(message: Message) -> None:
        errors[0] = None if message.get("type") == "covered" else str(message.get("message"))
        line.close()

    def ended() -> None:
        broker.send(Covered(id=number, error=errors[0]).model_dump())

    kept = [descriptor for each in targets for descriptor in (*each.roots, each.namespace)]
    try:
        _, line = run.chores.spawn("enforcer-cover", work, kept, hear, ended)
    except OSError as error:
        errors[0] = error.strerror
        ended()
    else:
        run.board.later(PATIENCE_SECONDS, line.close)


def _is_shown(request: Cover, holder: Holder, asker: Holder) -> bool:
    if request.item is None or (holder is asker and request.everywhere):
        return holder is asker
    server = holder.plan.servers.get(holder.name.removeprefix(SERVER_PREFIX))
    if holder.name.startswith(SERVER_PREFIX) and (server is None or server.is_privileged):
        return False
    is_alike = (request.path in holder.plan.view.hidden) == request.is_hidden
    return is_alike and (request.everywhere or holder is asker)
