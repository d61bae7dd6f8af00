"""The sandbox's network: loopback only, with every address routed to it."""

import os
import socket
import struct
import subprocess
import sys
from functools import cache
from pathlib import Path

from enforcer.errors import EnforcerError
from enforcer.kernel import process
from enforcer.protocol.addresses import RESOLVER

_ERROR_OF_ACK = struct.Struct("16xi")


@cache
def requests() -> list[bytes]:
    """The same for every run, so the daemon compiles them once."""
    command = [sys.executable, "-I", "-m", "enforcer.privileged.startup.netlink"]
    compiled = subprocess.run(command, capture_output=True, text=True)
    if compiled.returncode:
        raise EnforcerError(f"cannot prepare the sandbox's network: {compiled.stderr}")
    return [bytes.fromhex(line) for line in compiled.stdout.split()]


def enter() -> None:
    process.unshare(process.CLONE_NEWNET)


def configure() -> None:
    ipv4, ipv6 = requests()
    Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")
    # The host's choice may be BBR, whose pacing only slows a loopback down.
    Path("/proc/sys/net/ipv4/tcp_congestion_control").write_text("reno")
    _send(ipv4)
    ipv6_is_off = Path("/proc/sys/net/ipv6/conf/lo/disable_ipv6")
    if ipv6_is_off.exists() and ipv6_is_off.read_text() == "0\n":
        Path("/proc/sys/net/ipv6/ip_nonlocal_bind").write_text("1")
        _send(ipv6)


def _send(batch: bytes) -> None:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        while batch:
            length = int.from_bytes(batch[:4], sys.byteorder)
            kernel.send(batch[:length])
            batch = batch[length:]
            if code := -_ERROR_OF_ACK.unpack_from(kernel.recv(4096))[0]:
                raise EnforcerError(f"cannot set up the sandbox's network: {os.strerror(code)}")


def resolver_sockets() -> tuple[socket.socket, socket.socket]:
    datagrams = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    datagrams.bind((RESOLVER, 53))
    return datagrams, socket.create_server((RESOLVER, 53))
