"""Sends the user's browser to log in, and takes the answer that it brings back."""

import contextlib
import os
import queue
import secrets
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self
from urllib.parse import parse_qsl

from enforcer.config.files import resolve_links
from enforcer.config.mcp_oauth import OAuthError
from enforcer.user.lib.planning.program_code import planted_program
from enforcer.user.lib.planning.provenance import planted_file

WAIT_SECONDS = 600


def open_browser(url: str) -> None:
    """The address has been printed, so a failure needs no word."""
    wanted = [*os.environ.get("BROWSER", "").split(":"), "xdg-open"]
    path = ":".join(filter(_is_users_own, os.environ.get("PATH", os.defpath).split(":")))
    programs = filter(None, (shutil.which(name, path=path) for name in wanted))
    if program := next(filter(_is_users_own, programs), None):
        nothing = subprocess.DEVNULL
        with contextlib.suppress(OSError):
            subprocess.Popen(
                [program, url],
                env={**os.environ, "PATH": path or os.defpath},
                stdin=nothing,
                stdout=nothing,
                stderr=nothing,
                start_new_session=True,
            )


def _is_users_own(path: str) -> bool:
    """Of a program, or a directory on PATH, such as that of a venv which a run has made."""
    try:
        if os.path.isdir(path):
            return os.path.isabs(path) and not planted_program(path)
        return os.path.isabs(path) and not planted_file(resolve_links(path), installs=True)
    except OSError:
        return False


class Redirect:
    """Listens on the loopback. A browser on another machine cannot, so a paste will do too."""

    def __init__(self, port: int, state: str) -> None:
        self._state = state
        self._answers: queue.Queue[dict[str, str]] = queue.Queue()
        take = self._take

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                is_ours = take(self.path)
                with contextlib.suppress(OSError):
                    self.send_response(200 if is_ours else 404)
                    self.send_header("content-type", "text/plain")
                    self.end_headers()
                    self.wfile.write(b"You can go back to the terminal.\n" * is_ours)

            def log_message(self, *_: object) -> None:
                pass

        try:
            self._server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        except (OSError, OverflowError):
            raise OAuthError(f"cannot listen on port {port}; free it, or give --port") from None
        self.uri = f"http://localhost:{self._server.server_port}/callback"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def wait(self) -> dict[str, str]:
        threading.Thread(target=self._read_pastes, daemon=True).start()
        try:
            return self._answers.get(timeout=WAIT_SECONDS)
        except queue.Empty:
            raise OAuthError(f"the browser did not come back within {WAIT_SECONDS} s") from None

    def _take(self, address: str) -> bool:
        answer = dict(parse_qsl(address.strip().partition("?")[2].partition("#")[0]))
        given = answer.get("state", "").encode(errors="replace")
        if is_ours := secrets.compare_digest(given, self._state.encode()):
            self._answers.put(answer)
        return is_ours

    def _read_pastes(self) -> None:
        # Unbuffered, since Python aborts at exit if a thread holds the lock of `sys.stdin`.
        with contextlib.suppress(OSError), open(0, "rb", buffering=0, closefd=False) as typed:
            for line in typed:
                if line.strip() and not self._take(line.decode(errors="replace")):
                    print("enforcer: that address is not from this login", file=sys.stderr)
