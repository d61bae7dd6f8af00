import subprocess

import pytest

from enforcer.user.cli.doctor_userns import remedy
from tests.service.test_doctor import verdicts
from tests.support.people import ENFORCER


def test_with_no_service_every_step_passes(me):
    result = me.enforcer("doctor")
    steps = dict.fromkeys(("kernel", "ptrace", "policy", "daemon", "run", "journal"), "ok")
    steps |= {"roots": "ok", "programs": "ok"}
    assert (result.returncode, verdicts(result)) == (0, {**steps, "limits": "note"}), result.stdout
    assert "runs are rootless" in result.stdout


def test_a_limit_of_no_user_namespaces_is_named(me):
    """The limit is per user namespace, so it is set in one that maps every id."""
    inner = f"""
        echo 0 > /proc/sys/user/max_user_namespaces
        as_user() {{ setpriv --reuid {me.uid} --regid {me.uid} --clear-groups {ENFORCER} "$@"; }}
        as_user run --grant 'write f' -- touch f; as_user doctor
    """
    command = ["unshare", "--user", "sh", "-c", 'echo; read _; exec bash -c "$0"', inner]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    shell = subprocess.Popen(command, cwd=me.project, env=me.environment, text=True, **pipes)
    shell.stdout.readline()
    for name in ("uid_map", "gid_map"):
        with open(f"/proc/{shell.pid}/{name}", "w") as ids:
            ids.write(f"0 0 {me.uid + 1}")
    advice, refusal = shell.communicate("\n")
    assert "`enforcer doctor` says how" in refusal
    assert "user.max_user_namespaces is 0" in advice
    assert not (me.project / "f").exists()


def test_a_containers_masked_proc_is_named(me):
    subprocess.run(["mount", "--bind", "/dev/null", "/proc/version"], check=True)
    try:
        result, refused = me.enforcer("doctor"), me.run("touch f", "write f")
    finally:
        subprocess.run(["umount", "/proc/version"], check=True)
    assert (result.returncode, verdicts(result)["daemon"]) == (1, "FAIL")
    assert "systempaths=unconfined" in result.stdout
    assert (refused.returncode, "enforcer doctor" in refused.stderr) == (125, True)
    assert not (me.project / "f").exists()


@pytest.mark.parametrize(
    ("setting", "value", "advice", "never"),
    [
        ("apparmor_restrict_unprivileged_userns", 1, '/script" flags=(unconfined)', "sysctl"),
        ("apparmor_restrict_unprivileged_userns", 0, "a syscall filter", "userns,"),
        ("unprivileged_userns_clone", 0, "kernel.unprivileged_userns_clone=1", "AppArmor"),
    ],
)
def test_each_distributions_switch_has_its_remedy(tmp_path, setting, value, advice, never):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel" / setting).write_text(f"{value}\n")
    (tmp_path / "link").symlink_to("script")
    text = remedy("Operation not permitted", str(tmp_path / "link"), tmp_path)
    assert advice in text
    assert never not in text
