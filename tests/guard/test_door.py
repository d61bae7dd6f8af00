"""A route that skipped the door could not change the host."""

import errno
import os
import re
from pathlib import Path

import pytest

import enforcer
from tests.daemon.test_lifetime import processes_of
from tests.files.support import hear, names


def test_the_brokers_own_root_is_read_only_and_it_keeps_no_capability(user):
    run = user.start("echo x > through-the-door; echo ready; read", "write ./")
    hear(run, "ready")
    broker = Path(f"/proc/{processes_of(user, run)['enforcer-broker'].pid}")
    with pytest.raises(OSError) as refused:
        os.mkdir(f"{broker}/root{user.project}/by-path")
    assert refused.value.errno == errno.EROFS
    for status in broker.glob("task/*/status"):
        assert set(re.findall(r"Cap(?:Prm|Eff):\s*(\w+)", status.read_text())) == {"0" * 16}
    run.communicate("\n")
    assert names(user.project) == ["through-the-door"]


def test_the_writable_root_is_given_out_in_two_files_only():
    files = (Path(enforcer.__file__).parent / "user/broker").glob("*.py")
    using = {
        file.name
        for file in files
        if re.search(r"writable\.root|(door|host)\._root", file.read_text())
    }
    assert using == {"context.py", "process.py"}
