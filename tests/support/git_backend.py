"""Bare repositories, served by the real `git http-backend`."""

import email
import os
import subprocess

from tests.support.servers import Reply


def make_repository(bare):
    """With one commit on `main`."""
    git("init", "--quiet", "--bare", "--template=", "--initial-branch=main", bare)
    git("-C", bare, "config", "receive.advertisePushOptions", "true")
    commit = "commit refs/heads/main\ncommitter T <t@mail.example> 0 +0000\ndata 5\nfirst\n"
    git("-C", bare, "fast-import", "--quiet", input=f"{commit}M 644 inline a\ndata 2\na\n")


def answer(directory, path, seen):
    """`path` is decoded, and relative to the directory."""
    cgi = {
        "PATH": os.defpath,
        "GIT_PROJECT_ROOT": str(directory),
        "GIT_HTTP_EXPORT_ALL": "1",
        "REMOTE_USER": "someone",
        "REQUEST_METHOD": seen.method,
        "PATH_INFO": path,
        "QUERY_STRING": seen.query,
        "CONTENT_TYPE": seen.headers.get("content-type", ""),
        "HTTP_CONTENT_ENCODING": seen.headers.get("content-encoding", ""),
        "GIT_PROTOCOL": seen.headers.get("git-protocol", ""),
    }
    ran = subprocess.run(["git", "http-backend"], input=seen.body, env=cgi, capture_output=True)
    head, _, body = ran.stdout.partition(b"\r\n\r\n")
    headers = dict(email.message_from_bytes(head).items())
    return Reply(int(headers.pop("Status", "200")[:3]), body, headers)


def git(*arguments, input=""):
    options = {"env": {"PATH": os.defpath}, "capture_output": True, "text": True, "check": True}
    return subprocess.run(["git", *arguments], input=input, **options).stdout
