"""Comparisons of absolute, normalised paths. They never touch the file system."""

from collections.abc import Iterable, Iterator

# For programs that we start outside a run. Never the user's PATH, which may lead into the project.
SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin"


def is_within(path: str, directory: str) -> bool:
    """True for the directory itself and for everything below it."""
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def overlaps(path: str, others: Iterable[str]) -> bool:
    """Whether it lies within one of the others, or holds one."""
    return any(is_within(path, other) or is_within(other, path) for other in others)


def lineage(path: str) -> Iterator[str]:
    """The path, then each directory above it, ending before `/`."""
    while len(path) > 1:
        yield path
        path = path.rpartition("/")[0]


def moved(path: str, old: str, new: str) -> str:
    """Where the path is once the directory `old` has been renamed."""
    return new + path.removeprefix(old) if is_within(path, old) else path
