"""Checks that hold for every tool, from a home where it was already used with no sandbox."""

import os

from tests.everyday.programs import installed

SECRET = "made-up-secret"


def put_on_path(user, *names):
    directories = ":".join(f"{installed(name)}/bin" for name in names)
    user.environment["PATH"] = f"{directories}:/usr/bin:/bin"


def output(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def outside(user, script, **options):
    return output(user.bare(["bash", "-ec", script], **options))


def inside(user, script, *grants, **options):
    return output(user.run(["bash", "-ec", script], "write ./", *grants, **options))


def home_contents(user):
    """All but the project, and the state of a rootless enforcer."""
    skipped = (user.project, user.home / ".local/state/enforcer")
    return {
        path: os.readlink(path) if path.is_symlink() else hash(path.read_bytes())
        for path in user.home.rglob("*")
        if (path.is_symlink() or path.is_file()) and not any(map(path.is_relative_to, skipped))
    }


def assert_same_inside(user, script, expected, *grants, **options):
    """In a first run, a second, and two at once. The home is unchanged, and it works outside."""
    before = home_contents(user)
    for _ in range(2):
        assert inside(user, script, *grants, **options) == expected
    waiting = ["bash", "-ec", f"echo; read; {script}"]
    runs = [user.start(waiting, "write ./", *grants, **options) for _ in range(2)]
    for run in runs:
        assert run.stdout.readline() == "\n", run.communicate()
    for run in runs:
        run.stdin.write("\n")
        run.stdin.flush()
    for run in runs:
        stdout, stderr = run.communicate()
        assert (run.returncode, stdout) == (0, expected), stderr
    assert home_contents(user) == before
    assert outside(user, script) == expected


def assert_no_secret_inside(user):
    search = f"grep -rlas {SECRET} ~ --exclude-dir=site-packages; env | grep {SECRET}; true"
    assert outside(user, f"set +e; {search}")
    assert inside(user, f"set +e; {search}") == ""
