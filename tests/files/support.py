"""Looking at the host from outside a run."""

import os
import stat
from itertools import zip_longest
from pathlib import Path

# The system's interpreter: a venv made from it is the same inside a run and outside.
PYTHON = "/usr/bin/python3"
GIT = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "t"), ("EMAIL", "t@example.org"), ("DATE", "1700000000 +0000"))
}


def snapshot(directory, unstable=()):
    """All that matters about each name below it. Content is left out where `unstable` matches."""
    found = {}
    for parent, directories, files in os.walk(directory):
        for path in (Path(parent, name) for name in directories + files):
            status = path.lstat()
            content = None
            if stat.S_ISLNK(status.st_mode):
                content = os.readlink(path)
            elif stat.S_ISREG(status.st_mode) and not any(map(path.match, unstable)):
                content = path.read_bytes()
            names = os.listxattr(path, follow_symlinks=False)
            attributes = {name: os.getxattr(path, name, follow_symlinks=False) for name in names}
            found[str(path.relative_to(directory))] = (
                stat.filemode(status.st_mode),
                status.st_uid,
                status.st_nlink,
                content,
                attributes,
            )
    return found


def names(directory):
    """In a home, what rootless runs keep there is left out."""
    has_state = (directory / ".local/state/enforcer/journal.key").exists()
    return sorted(name for name in snapshot(directory) if not (has_state and ".local" in name))


def differences(expected, found):
    return {
        name: (expected.get(name), found.get(name))
        for name in expected.keys() | found.keys()
        if expected.get(name) != found.get(name)
    }


def bare_and_confined(user, command, unstable=(), **options):
    """Run twice at the same path from the same start, and require the same output and tree."""
    spare = user.home / "spare"
    assert user.bare(["cp", "-a", user.project, spare]).returncode == 0
    bare = user.bare(command, **options)
    assert bare.returncode == 0, bare.stderr
    expected = snapshot(user.project, unstable)
    user.project.rename(user.home / "bare")
    spare.rename(user.project)

    confined = user.run(command, "write ./", **options)
    assert confined.returncode == 0, confined.stderr
    for line, bare_line in zip_longest(confined.stdout.splitlines(), bare.stdout.splitlines()):
        assert line == bare_line, f"{line!r} in the run, {bare_line!r} bare"
    assert differences(expected, snapshot(user.project, unstable)) == {}
    return confined


def attempts(user, commands, *grants, **options):
    """Run each shell command in turn, all in one run. Returns those that succeeded."""
    script = "\n".join(
        f"if ({command}\n) >&2; then echo {number}; fi" for number, command in enumerate(commands)
    )
    result = user.run(script + "\necho done", *grants, **options)
    *numbers, last = result.stdout.split() or [""]
    assert last == "done", result.stderr
    return [commands[int(number)] for number in numbers]


def paths(records):
    return [record["fields"]["path"]["value"] for record in records]


def tell(run, line="go"):
    run.stdin.write(line + "\n")
    run.stdin.flush()


def hear(run, expected):
    line = run.stdout.readline()
    assert line == expected + "\n", line or run.stderr.read()
