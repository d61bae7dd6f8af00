"""What is said about kernels that the tests cannot boot, from the files that those show."""

import errno

import pytest

from enforcer.seccomp.filters import explain
from enforcer.service.monitor.cgroups import lacks

WSL = "6.6.87.2-microsoft-standard-WSL2"
TOP, SCOPE = "sys/fs/cgroup/cgroup.controllers", "sys/fs/cgroup/run.scope/cgroup.controllers"
SYSTEMD = {"run/systemd/system/unit": ""}
NO_MEMORY = {TOP: "cpu pids", SCOPE: "cpu pids"}


def advice(root, files, has_service=True):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return lacks("memory", (root / SCOPE).parent if has_service else None, root)


@pytest.mark.parametrize(
    ("files", "remedy"),
    [
        ({}, "systemd.unified_cgroup_hierarchy=1"),
        ({"proc/sys/kernel/osrelease": WSL}, "kernelCommandLine=cgroup_no_v1=all"),
        ({**NO_MEMORY, "proc/cmdline": "ro cgroup_disable=rdma,memory"}, "cgroup_enable=memory"),
        ({**NO_MEMORY, "proc/self/cgroup": "4:cpu,memory:/\n0::/a b\n"}, "cgroup_no_v1=memory"),
        ({**NO_MEMORY, "proc/cmdline": "cgroup_disable=pressure"}, "built without it"),
        ({**NO_MEMORY, TOP: "memory pids"}, "DisableControllers="),
    ],
)
def test_a_missing_controller_is_traced_to_its_cause(tmp_path, files, remedy):
    assert remedy in advice(tmp_path, files)
    assert advice(tmp_path, {TOP: "memory", SCOPE: "memory"}) is None


def test_installing_the_service_is_not_said_to_be_enough_where_it_is_not(tmp_path):
    assert "does not run systemd" in advice(tmp_path, {}, has_service=False)
    assert "no memory controller" in advice(tmp_path, SYSTEMD | NO_MEMORY, has_service=False)
    assert advice(tmp_path, {TOP: "memory"}, has_service=False).endswith("install`)")


def test_wsl_gets_remedies_that_can_be_followed_there():
    busy, invalid = OSError(errno.EBUSY, "busy"), OSError(errno.EINVAL, "invalid")
    assert "networkingMode=nat" in explain(busy, WSL)
    assert "outside that sandbox" in explain(busy, "6.1.0-37-amd64")
    assert "wsl --update" in explain(invalid, "5.15.167.4-microsoft-standard-WSL2")
    assert "wsl" not in explain(invalid, "5.15.0-91-generic")
