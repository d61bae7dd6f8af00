"""What each server said about its tools when the user last accepted it.

The files lie in the user's own directory of ours, which a run cannot write without a grant on it.
"""

import json
import os
import tempfile

from enforcer.config.files import read_start
from enforcer.config.mcp import Server
from enforcer.errors import EnforcerError
from enforcer.protocol.gateway import MAX_MESSAGE, Listing, digest_of
from enforcer.text import quoted
from enforcer.user.lib.planning.profile_files import user_config_directory


class Pin:
    def __init__(self, home: str, name: str, server: Server) -> None:
        digest = digest_of([server.command, server.url])[:8]
        stem = f"{user_config_directory(home)}/mcp/{name}-{digest}"
        self.path = f"{stem}.json"
        self.offered_path = f"{stem}.offered.json"

    def read(self) -> Listing | None:
        """None only if there has never been one. A damaged pin vouches for nothing."""
        try:
            stored = json.loads(read_start(self.path, MAX_MESSAGE))
            listing = Listing(dict(stored["tools"]), str(stored["instructions"]))
            return listing if stored["sha256"] == listing.digest else Listing({})
        except FileNotFoundError:
            return None
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            return Listing({})

    def accept(self, listing: Listing) -> None:
        _write(self.path, listing)

    def offer(self, listing: Listing) -> None:
        """Keep it beside the pin, for the user to compare."""
        _write(self.offered_path, listing)


def _write(path: str, listing: Listing) -> None:
    directory = os.path.dirname(path)
    # In ASCII, so that `diff` shows invisible characters and runs no terminal escapes.
    text = json.dumps({"version": 1, "sha256": listing.digest, **listing._asdict()}, indent=1)
    try:
        os.makedirs(directory, 0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=directory, delete=False) as file:
            file.write(text + "\n")
        os.replace(file.name, path)
    except OSError as error:
        raise EnforcerError(
            f"cannot pin its tools in {quoted(directory)}: {error.strerror}"
        ) from error
