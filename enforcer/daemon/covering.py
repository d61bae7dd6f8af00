"""Has a held file mounted for a broker, which cannot mount."""

import os
import signal
from pathlib import Path

from enforcer import locations
from enforcer.authority.state import SERVER_PREFIX
from enforcer.daemon import identity
from enforcer.daemon.errands import PATIENCE_SECONDS
from enforcer.daemon.holders import Holder, Run
from enforcer.daemon.protocol import Cover, Covered
from enforcer.daemon.switchboard import Line
from enforcer.errors import EnforcerError
from enforcer.guard import waiting
from enforcer.sandbox import cover as covering
from enforcer.sandbox.view import Roots
from enforcer.undo import store
from enforcer.wire import Channel, Message


def cover(run: Run, asker: Holder, broker: Line, request: Cover) -> None:
    for holder in [each for each in run.holders.values() if not each.roots]:
        holder.hear_init_out()
    targets = [
        covering.Target(Roots(*each.roots[:2]), each.roots[2], each.plan.view, each is asker)
        for each in run.holders.values()
        if each.roots and not each.is_over and _is_shown(request, each, asker)
    ]
    directory = store.location(Path(locations.state_directory()), run.user.uid, run.id)
    item = request.item and f"{directory}/{waiting.DIRECTORY}/{request.item}"
    errors: list[str | None] = ["its mount could not be made"]

    def work() -> None:
        try:
            covering.main(run.user, request.path, item, targets)
        except OSError as error:
            raise EnforcerError(error.strerror) from error
        theirs.send({"type": "covered"})

    def hear(message: Message) -> None:
        errors[0] = None if message.get("type") == "covered" else str(message.get("message"))
        line.close()

    def ended() -> None:
        run.chores.departed.append(pid)
        broker.send(Covered(id=request.id, error=errors[0]).model_dump())

    def give_up() -> None:
        if line.is_open:
            os.kill(pid, signal.SIGKILL)
            line.close()  # it may be stuck in the kernel

    ours, theirs = Channel.pair()
    try:
        kept = [number for each in targets for number in (*each.roots, each.namespace)]
        pid = identity.spawn("enforcer-cover", work, kept, theirs)
    except OSError as error:
        ours.close()
        broker.send(Covered(id=request.id, error=error.strerror).model_dump())
        return
    finally:
        theirs.close()
    line = run.board.connect(ours, hear, ended)
    run.board.later(PATIENCE_SECONDS, give_up)


def _is_shown(request: Cover, holder: Holder, asker: Holder) -> bool:
    if request.item is None or (holder is asker and request.everywhere):
        return holder is asker
    server = holder.plan.servers.get(holder.name.removeprefix(SERVER_PREFIX))
    if holder.name.startswith(SERVER_PREFIX) and (server is None or server.is_privileged):
        return False
    is_alike = (request.path in holder.plan.view.hidden) == request.is_hidden
    return is_alike and (request.everywhere or holder is asker)
