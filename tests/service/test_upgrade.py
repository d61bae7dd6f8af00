"""An upgrade replaces the code under a live run, which therefore must load none from disk."""

import re

from enforcer.integrations.registry import LOADED_ON_FIRST_USE
from tests.support.github import TOKEN, GitHub
from tests.support.servers import CertificateAuthority

WORK = """
echo up; read
gh issue create -t Title -b Body -R org/proj; gh issue create -t Title -b Body -R org/other
git clone -q https://github.com/org/proj tree/proj; git -C tree/proj config user.name Someone
echo x > out.txt; echo x > refused.txt; echo x > late.txt; curl -s https://bücher.example/
enforcer lease list; enforcer lease why; enforcer delegate -- true
"""


def test_no_process_of_a_run_imports_from_disk(user_without_daemon, workspace):
    user, daemon = user_without_daemon, user_without_daemon.daemon
    daemon.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    daemon.start()
    ca = CertificateAuthority(workspace)
    grants = ("github.issue.create org/proj", "git.fetch org/proj", "write tree/", "write out.txt")
    try:
        with GitHub(workspace / "git", "org/proj", ca=ca) as github:
            flags = [*github.flags, "--credential", "github=env:TOKEN"]
            run = user.start(WORK, *grants, flags=flags, env={"TOKEN": TOKEN})
            assert run.stdout.readline() == "up\n"
            for selection in ("write late.txt", "connect bücher.example:443 ttl=1ms"):
                assert user.enforcer("grant", "last", selection).returncode == 0
            _, errors = run.communicate("\n")
            assert github.changes == [("issue", "org/proj")], errors
    finally:
        daemon.stop()
    since_start = daemon.log.read_text().partition('"listening"')[2]
    imported = re.findall(r"import time:.*\| +(\S+)", since_start)
    from_memory = (*LOADED_ON_FIRST_USE, "idna.uts46data")
    assert "graphql" in imported
    assert [name for name in imported if not name.startswith(from_memory)] == []
