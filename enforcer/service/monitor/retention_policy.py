"""Reads the policy's `[retention]` for the launcher, which holds no parser for it."""

from enforcer.config.limits import in_seconds
from enforcer.policy import policy
from enforcer.protocol.launcher import RetentionLimits
from enforcer.protocol.wire import Channel


def main(launcher: Channel, file: int | None) -> None:
    keep = policy.read(file).retention
    launcher.send(
        RetentionLimits(
            journals=_seconds(keep.journals), undo=_seconds(keep.undo), caches=_seconds(keep.caches)
        )
    )


def _seconds(duration: str | None) -> float:
    return in_seconds(duration) if duration else float("inf")
