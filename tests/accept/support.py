"""Real runs, given held files that the test chooses."""

import os

from enforcer.user.lib.guard import waiting
from enforcer.user.lib.guard.content import Content, content_of, create
from enforcer.user.lib.guard.waiting import HeldFile, Waiting


def file(data, mode=0o644):
    return Content(0o100000 | mode, data if isinstance(data, bytes) else data.encode())


def content(path):
    if not os.path.lexists(path):
        return None
    node = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        return content_of(node)
    finally:
        os.close(node)


def held_directory(user):
    directory = user.daemon.state / "undo" / str(user.uid) / user.journal()[0]["run"] / "held"
    return user.mkdir(directory)


def hold(user, files, script="true"):
    """`files` maps a name in the project to text or a Content. Returns the run's id."""
    if script:
        assert user.run(script, "write ./").returncode == 0
    directory, listed = held_directory(user), []
    descriptor = os.open(directory, os.O_RDONLY)
    for item, (name, new) in enumerate(files.items()):
        create(new if isinstance(new, Content) else file(new), descriptor, str(item))
        found = content(path := user.project / name)
        listed.append(HeldFile(str(path), str(item), "a tool runs it", found and found.fingerprint))
    waiting.save(descriptor, Waiting(str(user.project), listed))
    os.close(descriptor)
    for each in directory.iterdir():
        os.lchown(each, user.uid, user.uid)
    return directory.parent.name


def accept(user, /, *paths, **options):
    return user.enforcer("accept", "last", "--yes", *paths, **options)
