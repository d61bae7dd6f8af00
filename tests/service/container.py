"""A real systemd, booted by systemd-nspawn on this machine's /usr and nothing else of it."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import psutil

from enforcer.kernel import mounts
from enforcer.protocol.trust_stores import system_bundle
from tests.support.isolation import CHECKOUT
from tests.support.people import wait_until

VENV = "/opt/enforcer"
USERS = {"root": 0, "alice": 1001, "bob": 1002}
PATH = "/usr/local/bin:/usr/sbin:/usr/bin"
# Nothing that the host has enabled is started.
TARGET = """[Unit]
DefaultDependencies=no
Wants=systemd-journald.service
After=systemd-journald.service
"""
# In a mount namespace of its own, and a cgroup that the test made for it.
BOOT = """
test -e /sys/fs/cgroup/cgroup.controllers || mount -t cgroup2 none /sys/fs/cgroup
mount -t tmpfs none /run
echo $$ > /sys/fs/cgroup/"$0"/cgroup.procs
exec "$@"
"""


class Container:
    def __init__(self, directory):
        self.directory = directory
        self.log = directory / "console.log"
        self.group = f"enforcer-test-{os.urandom(4).hex()}"

    def boot(self):
        root = self._lay_out()
        self._cgroups = mounts.fsmount("cgroup2", 0)
        os.mkdir(self.group, dir_fd=self._cgroups)
        command = [
            *("unshare", "--mount", "sh", "-ec", BOOT, self.group),
            *("systemd-nspawn", "--quiet", "--directory", root, "--private-network"),
            *("--register=no", "--keep-unit", "--console=pipe", "--link-journal=no"),
            "--system-call-filter=seccomp pidfd_getfd",
            "--bind-ro=/usr",
            "--tmpfs=/usr/local:mode=755",
            f"--bind-ro={sysconfig.get_path('purelib')}:/opt/libraries",
            *("--boot", "--", "systemd.unit=test.target"),
        ]
        with self.log.open("wb") as log:
            self._nspawn = subprocess.Popen(
                command,
                env={"PATH": PATH, "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.init = wait_until(self._find_init, 60)
        self.root = Path(f"/proc/{self.init}/root")
        wait_until(lambda: self.run("systemctl is-active test.target").returncode == 0, 60)

    def stop(self):
        with contextlib.suppress(AttributeError, ProcessLookupError):
            os.kill(self.init, signal.SIGKILL)
        self._nspawn.wait()
        top = f"/proc/self/fd/{self._cgroups}/{self.group}"
        wait_until(lambda: "populated 0" in Path(top, "cgroup.events").read_text())
        for group, _, _ in os.walk(top, topdown=False):
            os.rmdir(group)
        os.close(self._cgroups)

    def run(self, script, user="root"):
        return subprocess.run(
            **self._options(script, user), stdin=subprocess.DEVNULL, capture_output=True
        )

    def start(self, script, user="root"):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(**self._options(script, user), **pipes)

    def output(self, script, user="root"):
        result = self.run(script, user)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()

    def file(self, path):
        return self.root / path.lstrip("/")

    def _options(self, script, user):
        command = [
            *("nsenter", f"--target={self.init}", "--all"),
            *("setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"),
            *("bash", "-c", f"cd ~/project; {script}"),
        ]
        return {"args": command, "env": {"PATH": PATH, "HOME": f"/home/{user}"}, "text": True}

    def _find_init(self):
        assert self._nspawn.poll() is None, self.log.read_text()
        with contextlib.suppress(psutil.NoSuchProcess):
            children = psutil.Process(self._nspawn.pid).children()
            return next((child.pid for child in children if child.name() == "systemd"), None)

    def _lay_out(self):
        root = self.directory / "root"
        for name in ("usr", "etc/systemd/system", "opt/libraries", "var/tmp", "home"):
            (root / name).mkdir(parents=True)
        for name in ("bin", "sbin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        shutil.copy("/usr/lib/os-release", root / "etc/os-release")
        shutil.copy("/etc/ld.so.cache", root / "etc")
        (root / "etc/ssl").mkdir()
        shutil.copy(system_bundle().path, root / "etc/ssl/cert.pem")
        (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
        (root / "etc/machine-id").write_text(os.urandom(16).hex() + "\n")
        (root / "etc/systemd/system/test.target").write_text(TARGET)
        (root / "etc/systemd/system/sysinit.target").write_text("[Unit]\nDefaultDependencies=no\n")
        for wanted in Path("/usr/lib/systemd/system/sysinit.target.wants").iterdir():
            if "journald" not in wanted.name:
                (root / "etc/systemd/system" / wanted.name).symlink_to("/dev/null")
        accounts = (f"{name}:x:{n}:{n}::/home/{name}:/bin/bash\n" for name, n in USERS.items())
        (root / "etc/passwd").write_text("".join(accounts))
        groups = (f"{name}:x:{n}:\n" for name, n in USERS.items())
        (root / "etc/group").write_text("".join(groups))
        for name, uid in USERS.items():
            for path in (root / "home" / name, root / "home" / name / "project"):
                path.mkdir(0o700)
                os.chown(path, uid, uid)
        build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", root / "opt"]
        subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
        return root

    def install_wheel(self, directory="/opt"):
        """The dependencies are the test environment's, so that no index is needed."""
        self.output(
            f"""set -e
            /usr/bin/python3 -m venv --without-pip {VENV}
            PYTHONPATH=/opt/libraries {VENV}/bin/python -m pip install --no-index --no-deps \
                --force-reinstall --quiet {directory}/*.whl
            echo /opt/libraries > "$(echo {VENV}/lib/*/site-packages)/libraries.pth"
            """
        )
