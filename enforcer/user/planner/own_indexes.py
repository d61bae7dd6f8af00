"""Tells which package client a process is, and which indexes the user has set it to use.

This only words refusals and questions. Any process can pass for a client, and gains no more.
"""

import os
import re
import threading
from collections.abc import Mapping, Sequence

import psutil

from enforcer.authority.selections import NOWHERE, parse
from enforcer.config.operations import to_operations
from enforcer.errors import EnforcerError
from enforcer.integrations.common.package_clients import PackageClient
from enforcer.integrations.registry import PACKAGE_CLIENTS, all_schemas
from enforcer.protocol.http import OwnIndexes
from enforcer.user.lib.planning import package_indexes

_CLIENTS = {
    name: client for client in PACKAGE_CLIENTS.values() for name in (client.name, *client.aliases)
}
_INTERPRETERS = ("python", "pypy", "node", "nodejs")


class OwnIndexFinder:
    def __init__(self, environment: Mapping[str, str], project: str | None) -> None:
        self._environment = environment
        self._project = project
        self._found: dict[str, OwnIndexes] = {}
        self._asking = threading.Lock()

    def of_process(self, pid: int) -> OwnIndexes | None:
        """None if it is no package client. Each client is asked only once in a run."""
        try:
            client = client_of(psutil.Process(pid).cmdline())
        except psutil.Error:
            return None
        if client is None:
            return None
        with self._asking:
            if client.name not in self._found:
                urls = self._urls(client)
                self._found[client.name] = OwnIndexes(client.operation, client.name, urls)
            return self._found[client.name]

    def _urls(self, client: PackageClient) -> list[str]:
        operations, text = to_operations(all_schemas()), f"{client.operation} {client.name}"
        field = operations[client.operation].destination.name
        try:
            texts = package_indexes.expand(text, self._environment, self._project)
            return [parse(each, operations, NOWHERE).patterns[field] for each in texts]
        except EnforcerError:
            return []


def client_of(command: Sequence[str]) -> PackageClient | None:
    names = [_name(word) for word in command if not word.startswith("-")]
    if names[:1] == ["java"]:  # only its properties and its main class tell what it runs
        keys = (word.removeprefix("-D").partition("=")[0] for word in command[1:])
        names = [part for key in keys if "/" not in key for part in key.split(".")]
    else:
        names = [name for name in names[:2] if name not in _INTERPRETERS][:1]
    return next((_CLIENTS[name] for name in names if name in _CLIENTS), None)


def _name(word: str) -> str:
    """Without its version or extension. A program may write a whole title into its first word."""
    file = word if re.match("[a-z]+ ", word) else os.path.basename(word)
    return re.split("[^a-z]", file, maxsplit=1)[0]
