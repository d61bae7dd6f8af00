"""Has the mount helper add to running sandboxes: a held file, a mask, or a new grant's path."""

import os
from collections.abc import Callable, Sequence
from functools import partial

from enforcer.authority.state import MAIN_HOLDER, SERVER_PREFIX
from enforcer.protocol.cleanup import MakeTrees
from enforcer.protocol.messages import Cover, Covered, MountFiles
from enforcer.protocol.mounts import Hold, LiveMount, Mirror
from enforcer.protocol.plan import View
from enforcer.service.monitor import mount_orders, views
from enforcer.service.monitor.event_loop import Connection
from enforcer.service.monitor.helpers import Helper
from enforcer.service.monitor.planner_client import ANSWER_SECONDS
from enforcer.service.monitor.sandbox_lifecycle import Run, Sandbox, memory_file
from enforcer.service.monitor.stalls import while_waiting

Then = Callable[[str | None], None]  # given the error, if there was one

_NOT_MOUNTED = "its mount could not be made"
_NOT_SHOWN = "its path could not be shown to the run"


def cover(run: Run, asker: Sandbox, broker: Connection, request: Cover) -> None:
    for sandbox in [each for each in run.sandboxes.values() if not each.is_built]:
        sandbox.hear_init_out()
    targets = [
        each
        for each in run.sandboxes.values()
        if each.is_built and not each.is_over and _is_shown(request, each, asker)
    ]
    reply = _replying(broker, request.id)
    if not targets:
        reply(None)  # nobody is left to look
    elif request.item is None:
        if request.path in asker.plan.view.secrets:  # not the new name of one
            asker.masked.add(request.path)
        _mount(run, targets, *mount_orders.remask(asker.plan.view, request.path), reply)
    else:
        required = targets.index(asker) if asker in targets else None
        order = Hold(type="hold", path=request.path, item=int(request.item), required=required)
        _mount(run, targets, order, b"", reply)


def mount_files(run: Run, asker: Sandbox, broker: Connection, request: MountFiles) -> None:
    if not asker.is_built:
        asker.hear_init_out()
    reply = _replying(broker, request.id)
    if asker.is_built and not asker.is_over:
        _mount(run, [asker], Mirror(type="mirror", names=request.names), b"", reply)
    else:
        reply(None)


def reveal(run: Run, sandbox: Sandbox, added: View, then: Then) -> None:
    def mounted(added: View, error: str | None) -> None:
        if not error and run.sandboxes.get(sandbox.name) is sandbox:
            view = views.widened(sandbox.plan.view, added)
            sandbox.plan = sandbox.plan.model_copy(update={"view": view})
            run.workers.show(sandbox.name, added)
        then(error)

    def made(error: str | None) -> None:
        if error:
            then(error)
            return
        # A wider mount covers the masks that went along with the user's renames.
        both = {sandbox, run.sandboxes.get(MAIN_HOLDER, sandbox)}
        running = [each for each in both if each.is_running and each.proc]
        try:
            masked = views.hiding(added, {p for each in running for p in each.renamed_secrets()})
        except OSError as cause:
            then(f"{_NOT_SHOWN}: {cause.strerror}")
            return
        sandbox.masked.update(added.hidden)
        _mount(run, [sandbox], *mount_orders.reveal(masked), partial(mounted, masked), _NOT_SHOWN)

    def make_trees() -> Helper:
        order = MakeTrees(trees=added.missing_trees, umask=sandbox.plan.umask)
        return run.helpers.spawn(("start-cleanup",), order, [sandbox.second_log()])

    if added.missing_trees:
        _await(run, make_trees, made, _NOT_SHOWN)
    else:
        made(None)


def _mount(
    run: Run,
    targets: Sequence[Sandbox],
    order: LiveMount,
    contents: bytes,
    then: Then,
    failure: str = _NOT_MOUNTED,
) -> None:
    def start() -> Helper:
        file = memory_file(contents)
        try:
            return run.helpers.spawn(("mount", *(each.pid for each in targets)), order, [file])
        finally:
            os.close(file)

    _await(run, start, then, failure)


def _await(run: Run, start: Callable[[], Helper], then: Then, failure: str) -> None:
    try:
        helper = start()
    except OSError as error:
        then(f"{failure}: {error.strerror}")
        return

    def give_up() -> None:
        if helper.connection.is_open:
            helper.error = failure + while_waiting(run.launcher, helper.pid)
            helper.connection.close()

    helper.on_end = lambda: then(None if helper.is_done else helper.error or failure)
    run.loop.later(ANSWER_SECONDS, give_up)


def _replying(broker: Connection, number: int) -> Then:
    return lambda error: broker.send(Covered(id=number, error=error))


def _is_shown(request: Cover, sandbox: Sandbox, asker: Sandbox) -> bool:
    if request.item is None or (sandbox is asker and request.everywhere):
        return sandbox is asker
    server = sandbox.plan.servers.get(sandbox.name.removeprefix(SERVER_PREFIX))
    if sandbox.name.startswith(SERVER_PREFIX) and (server is None or server.is_privileged):
        return False
    is_alike = (request.path in sandbox.plan.view.hidden) == request.is_hidden
    return is_alike and (request.everywhere or sandbox is asker)
