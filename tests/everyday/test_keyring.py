"""gh's login in GNOME's keyring, on a session bus that the test starts."""

import subprocess
from contextlib import ExitStack

import pytest

from tests.everyday.programs import installed
from tests.support.github import TOKEN, GitHub
from tests.support.people import run_line, wait_until
from tests.support.servers import CertificateAuthority

BUS = """<busconfig><listen>unix:path={}</listen><auth>EXTERNAL</auth>
<policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
</policy></busconfig>"""
SECRETS = (
    "dbus-send --session --print-reply --dest=org.freedesktop.secrets /org/freedesktop/secrets"
)
LOCK = "org.freedesktop.Secret.Service.Lock array:objpath:/org/freedesktop/secrets/collection/login"
CREATE = ["gh issue create -t t -b b -R org/proj", "github.issue.create org/proj"]


@pytest.fixture
def github(workspace):
    with GitHub(workspace / "git", "org/proj", ca=CertificateAuthority(workspace)) as mock:
        mock.flags += ["--credential", "github=login"]
        yield mock


@pytest.fixture
def log_in():
    with ExitStack() as stack:

        def serve(command, **options):
            process = stack.enter_context(subprocess.Popen(command, **options))
            stack.callback(process.terminate)
            return process

        def log_in(user):
            top, runtime = installed("keyring"), user.mkdir(user.outside / "runtime")
            user.environment["PATH"] = f"{installed('gh')}/bin:{user.environment['PATH']}"
            user.environment["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={runtime}/bus"
            env = {"LD_LIBRARY_PATH": str(next(top.glob("usr/lib/*-linux-gnu")))}
            config = user.write(user.outside / "bus.conf", BUS.format(runtime / "bus"))
            as_user = ["setpriv", f"--reuid={user.uid}", f"--regid={user.uid}", "--clear-groups"]
            serve([*in_session(user), *as_user, "dbus-daemon", f"--config-file={config}"])
            wait_until((runtime / "bus").exists)
            command = [top / "usr/bin/gnome-keyring-daemon", "-f", "--unlock", "-c", "secrets"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
            with serve(command, **user.options(env, **pipes)).stdin as password:
                password.write("made-up")
            item = ["--label", "gh", "service", "gh:github.com", "username", "someone"]
            store = [top / "usr/bin/secret-tool", "store", *item]
            wait_until(lambda: user.bare(store, env=env, input=TOKEN).returncode == 0)
            hosts = "github.com:\n  users:\n    someone:\n  user: someone\n"
            user.write(user.home / ".config/gh/hosts.yml", hosts)
            user.write(user.home / ".config/gh/config.yml", 'version: "1"\n')

        yield log_in


def in_session(user):
    """Starts a command in a mount namespace where the user has an account and /run/user/UID."""
    entries = f"root:x:0:0::/root:/bin/sh\nu:x:{user.uid}:{user.uid}::{user.home}:/bin/sh\n"
    passwd, runtime = user.write(user.outside / "passwd", entries), f"/run/user/{user.uid}"
    script = f"""set -e; mount --bind {passwd} /etc/passwd; mount -t tmpfs -o mode=755 run /run
        mkdir -p {runtime}; mount --bind {user.outside}/runtime {runtime}; exec "$@" """
    return ["unshare", "--mount", "sh", "-c", script, "sh"]


@pytest.mark.parametrize("who", ["user", "rootless_user"])
def test_the_keyring_gives_the_login_until_it_is_locked(request, who, log_in, github):
    log_in(user := request.getfixturevalue(who))
    ran = user.run(*CREATE, flags=github.flags)
    assert github.changes == [("issue", "org/proj")], ran.stderr
    assert user.bare(f"{SECRETS} {LOCK}").returncode == 0
    ran = user.run(*CREATE, flags=github.flags)
    assert (ran.returncode, "locked" in ran.stderr, len(github.changes)) == (125, True, 1)


def test_under_sudo_the_keyring_is_found_without_its_variable(user_without_daemon, log_in, github):
    log_in(user := user_without_daemon)
    del user.environment["DBUS_SESSION_BUS_ADDRESS"]
    line = [*in_session(user), *run_line(CREATE[0], CREATE[1:], github.flags)]
    ran = user.bare(line, user=0, group=0, env={"SUDO_UID": str(user.uid), "HOME": "/root"})
    assert github.changes == [("issue", "org/proj")], ran.stderr
