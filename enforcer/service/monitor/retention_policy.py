"""Reads the policy's `[retention]` for the launcher, which holds no parser for it."""

from enforcer.config.limits import in_seconds
from enforcer.policy import policy
from enforcer.protocol.wire import Channel


def main(launcher: Channel, file: int | None) -> None:
    keep = policy.read(file).retention
    launcher.send({kind: in_seconds(text) if text else float("inf") for kind, text in keep})
