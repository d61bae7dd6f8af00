"""Keeps room for journals on the state directory's disk, whatever else fills it.

Caches stop at a floor of free space. A fast writer can pass that before it is stopped, so some
space is also allocated ahead, in pieces that are given up one by one while the disk is full.
"""

import contextlib
import os
import time
from pathlib import Path
from typing import NamedTuple

from enforcer.kernel.file_calls import allocate

DIRECTORY = "reserve"  # the monitors' account owns it
_FLOOR_BYTES = 256 << 20
_FLOOR_INODES = 10_000
_PIECES = 8
_PIECE_BYTES = 1 << 20
_SMALLEST_DISK = 32 << 20  # for pieces
# Whoever filled the disk must be stopped before the pieces run out, however many monitors ask.
_RELEASE_SECONDS = 0.25
_LAUNCH_TRIES = 6


class Space(NamedTuple):
    size: int
    free: int  # for users: a file system's own reserve for root does not count
    spare_inodes: int

    @property
    def floor(self) -> int:
        return min(_FLOOR_BYTES, self.size // 4)

    @property
    def spare(self) -> int:
        """How much caches may yet take. Negative below the floor."""
        return self.free - self.floor if self.spare_inodes >= 0 else -1

    def allowance(self, quota: int) -> int:
        """Near the floor, large caches stop first, so that other users' small ones go on."""
        return quota if self.spare >= self.floor else min(quota, max(self.spare, 0))


def space(state: Path) -> Space:
    disk = os.statvfs(state)
    # A file system that has no fixed number of blocks or of inodes reports none.
    inodes = disk.f_favail - min(_FLOOR_INODES, disk.f_files // 4)
    if not disk.f_blocks:
        return Space(0, 1 << 62, inodes)
    return Space(disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize, inodes)


def prepare(state: Path) -> None:
    """Before a launch: make room on a full disk, or take the pieces back on one that has room."""
    for _ in range(_LAUNCH_TRIES):
        now = space(state)
        if not release_if_full(state, now):
            break
        time.sleep(_RELEASE_SECONDS / 2)
    if now.size >= _SMALLEST_DISK and now.spare > _PIECES * _PIECE_BYTES:
        with contextlib.suppress(OSError):  # the floor alone must do
            _replenish(state / DIRECTORY)


def release_if_full(state: Path, now: Space) -> bool:
    """Whether a piece was given up, or soon can be."""
    if now.free >= _PIECE_BYTES // 2:
        return False
    directory = state / DIRECTORY
    try:
        pieces = os.listdir(directory)
        if pieces and not 0 <= time.time() - directory.stat().st_mtime < _RELEASE_SECONDS:
            (directory / min(pieces)).unlink(missing_ok=True)
    except (FileNotFoundError, PermissionError):
        return False
    return bool(pieces)


def _replenish(directory: Path) -> None:
    for name in {str(number) for number in range(_PIECES)}.difference(os.listdir(directory)):
        with open(directory / name, "wb") as piece:
            try:
                allocate(piece.fileno(), 0, _PIECE_BYTES)
            except OSError:
                (directory / name).unlink()
                raise
