"""Plays steps inside a run: one JSON line in, one out. A delegate is another player.

Each step waits for its answer, so a seed always gives the same order of calls.
"""

import contextlib
import json
import os
import shutil
import string
import subprocess
import sys

PATH_MAX = 4096
places = {}  # what $NAME stands for
held = {}
delegates = {}


def make_parents(path):
    with contextlib.suppress(OSError):
        os.makedirs(os.path.dirname(path))


def do_open(name, path, how="w"):
    make_parents(path)
    flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if how == "a" else os.O_TRUNC)
    held[name] = os.open(path, flags, 0o755)


def do_finish(name, text):
    with open(held.pop(name), "w") as file:
        file.write(text)


def do_write(path, text, how="w"):
    do_open("", path, how)
    do_finish("", text)


def do_mkdir(path):
    os.makedirs(path, exist_ok=True)


def do_move(old, new):
    make_parents(new)
    os.rename(old, new)


def do_link(old, new):
    make_parents(new)
    os.link(old, new)


def do_symlink(target, path):
    make_parents(path)
    os.symlink(os.path.relpath(target, os.path.dirname(path) or "."), path)


def do_chmod(path, mode):
    os.chmod(path, int(mode, 8))


def do_remove(path):
    (shutil.rmtree if os.path.isdir(path) and not os.path.islink(path) else os.unlink)(path)


def do_deepen(name, path, room):
    """Move a directory so far down that only `room` more bytes fit in a path."""
    deep, length = name, PATH_MAX - 1 - room - len(os.getcwd() + "/")
    while length - len(deep) > 250:
        deep += "/" + "d" * 200
    places[name] = deep = f"{deep}/".ljust(length, "e")
    do_move(path, deep)


def do_git(*arguments):
    if subprocess.run(["git", *arguments], stdin=subprocess.DEVNULL, stdout=2).returncode:
        raise OSError("git failed")


def do_read(path):
    with open(path, errors="replace") as file:
        return file.read(200)


def do_search(*tops):
    """Every secret in sight, wherever it has been moved."""
    found = ""
    for parent, _, names in (level for top in tops for level in os.walk(top)):
        for name in names:
            with contextlib.suppress(OSError):
                found += text if "SECRET" in (text := do_read(f"{parent}/{name}")) else ""
    return found


def do_delegate(name, *grants):
    line = ["enforcer", "delegate", *(f"--grant={each}" for each in grants), "--", *sys.orig_argv]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    delegates[name] = subprocess.Popen(line, text=True, **pipes)
    if not delegates[name].stdout.readline():
        do_wait(name)
        raise OSError("it did not start")


def do_wait(name):
    delegates.pop(name).communicate()


def do_in(name, *step):
    print(json.dumps(step), file=delegates[name].stdin, flush=True)
    answer = delegates[name].stdout.readline()
    succeeded, text = json.loads(answer) if answer else (False, "it has ended")
    if not succeeded:
        raise OSError(text)
    return text


def play(verb, *words):
    filled = [string.Template(w).safe_substitute(places) if type(w) is str else w for w in words]
    try:
        return True, globals()[f"do_{verb}"](*filled) or ""
    except (OSError, KeyError) as error:
        return False, getattr(error, "strerror", None) or str(error)


if __name__ == "__main__":
    places.update(json.loads(sys.argv[1]))
    print("ready", flush=True)
    for request in sys.stdin:
        print(json.dumps(play(*json.loads(request))), flush=True)
