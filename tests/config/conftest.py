import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import pytest

from enforcer.protocol.plan import Launch
from enforcer.user.lib.planning import launch as planner


def _become(uid):
    os.setgroups([])
    os.setgid(uid)
    os.setuid(uid)
    os.chdir("/")
    os.environ.clear()


class Planning:
    """Plans as the daemon does: in a forked process that has only the user's ids."""

    def __init__(self, user):
        self.user = user
        self.forbidden = [str(user.daemon.state), str(user.daemon.socket.parent)]

    def prepare(self, *grants, profiles=(), command="true", cwd=None, env=None):
        launch = Launch(
            command=[str(command)],
            cwd=str(cwd or self.user.project),
            environment={**self.user.environment, **(env or {})},
            profiles=[str(profile) for profile in profiles],
            grants=list(grants),
        )
        fork = multiprocessing.get_context("fork")
        with ProcessPoolExecutor(1, fork, _become, (self.user.uid,)) as child:
            return child.submit(planner.prepare, launch, self.forbidden, None).result()

    def __call__(self, *grants, **options):
        return self.prepare(*grants, **options).plan


@pytest.fixture
def me(user_without_daemon):
    return user_without_daemon


@pytest.fixture
def plan(me):
    planner.warm_up()
    return Planning(me)
