from pathlib import Path

from tests.files.support import GIT, snapshot

START = """
    mkdir -p src/deep docs; echo one > src/a; echo two > src/deep/b; echo three > docs/c
    ln -s src/a link; mkfifo pipe; chmod 750 docs; setfattr -n user.note -v kept src/a
"""
COMMITTED = "git init -q . && echo one > a && git add a && git commit -qm one"
STRICTLY = "set -e\n" + "".join(f"export {name}='{value}'\n" for name, value in GIT.items())


def prepared(user, script=START):
    assert user.bare(STRICTLY + script).returncode == 0
    return snapshot(user.project)


def change(user, script, *grants):
    result = user.run(STRICTLY + script, *(grants or ["write ./"]))
    assert result.returncode == 0, result.stderr
    return result


def undo(user, run="last"):
    return user.enforcer("undo", run, "--yes")


def set_aside(result):
    """Where undo says that it put what it replaced."""
    return Path(result.stdout.splitlines()[-1].removeprefix("What it replaced or removed is in "))
