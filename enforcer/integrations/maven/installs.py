"""Finds the user's Maven or Gradle, and reads what is built into its jars."""

import glob
import os
import zipfile

from enforcer.integrations.common.package_clients import UserSystem


def find(system: UserSystem, program: str, wrapped: str, marker: str) -> str | None:
    """The install on PATH, or else one that a project's wrapper has unpacked below `wrapped`."""
    try:
        prefix = os.path.dirname(os.path.dirname(os.path.realpath(system.program(program))))
        candidates = [prefix, f"{prefix}/libexec"]  # Homebrew starts it from a script
    except FileNotFoundError:
        candidates = []
    for depth in ("*/*", "*/*/*"):
        candidates += sorted(glob.glob(f"{glob.escape(wrapped)}/{depth}"), reverse=True)
    return next((each for each in candidates if glob.glob(marker, root_dir=each)), None)


def jar_entry(system: UserSystem, install: str | None, jars: str, name: str) -> bytes:
    """`jars` is a pattern, relative to the install. Raises OSError."""
    for jar in sorted(glob.glob(f"{glob.escape(install)}/{jars}")) if install else ():
        try:
            if system.read_settings(jar):
                with zipfile.ZipFile(jar) as archive:
                    return archive.read(name)
        except (zipfile.BadZipFile, KeyError):
            continue
    raise FileNotFoundError("found no install of it to take the default repository from")
