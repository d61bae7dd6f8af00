import contextlib
import json
import os
import shutil
import subprocess

import psutil
import pytest

from enforcer.user.planner.processes import INIT_NAME, describe


@contextlib.contextmanager
def below(command):
    """The last descendant of a command, which says when it is there and ends with its input."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env={**os.environ, "TOKEN": "secret"}, **pipes) as top:
        top.stdout.readline()
        yield psutil.Process(top.pid).children(recursive=True)[-1].pid


def named_like_init(workspace):
    (workspace / INIT_NAME).symlink_to(shutil.which("bash"))
    return [workspace / INIT_NAME, "-c", "bash -c 'echo; read' secret; true"]


@pytest.mark.needs_root
def test_ancestors_end_at_the_sandboxs_init_and_hold_no_argument(workspace):
    with below(["unshare", "--pid", "--fork", *named_like_init(workspace)]) as pid:
        described = describe(pid)
    assert (described["pid"], described["name"]) == (pid, "bash")
    assert described["exe"] == os.path.realpath(shutil.which("bash"))
    assert [ancestor["name"] for ancestor in described["ancestors"]] == [INIT_NAME]
    assert "secret" not in json.dumps(described)


def test_taking_inits_name_hides_no_ancestor(workspace):
    with below(named_like_init(workspace)) as pid:
        assert describe(pid)["ancestors"][1]["pid"] == os.getpid()


def test_a_process_that_is_gone_or_never_was_gives_none():
    with subprocess.Popen(["true"]) as gone:
        pass
    assert [describe(pid) for pid in (gone.pid, None, 0, -1, 2**70)] == [None] * 5
