import socket

TOKEN = "ghp_" + "madeUp0" * 5
IDENTITY = "[user]\nname = T\nemail = t@mail.example\n[init]\ndefaultBranch = main\n"


def settings(user, text):
    return user.write(user.home / ".gitconfig", IDENTITY + text)


def script(user, path, text):
    return user.write(path, f"#!/bin/sh\n{text}\n", 0o755)


def bare(user, command, **options):
    ran = user.bare(f"set -e; {command}", **options)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def dead_socket(user, path):
    user.mkdir(path.parent)
    with socket.socket(socket.AF_UNIX) as bound:
        bound.bind(str(path))
    return path
