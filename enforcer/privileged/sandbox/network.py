"""The sandbox's network: loopback only, with every address routed to it."""

import os
import socket
import struct
from collections.abc import Sequence
from pathlib import Path

from enforcer.errors import EnforcerError

_ERROR_OF_ACK = struct.Struct("16xi")


def configure(ipv4: Sequence[bytes], ipv6: Sequence[bytes]) -> None:
    """The arguments are netlink requests, from startup/netlink.py."""
    Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")
    # The host's choice may be BBR, whose pacing only slows a loopback down.
    Path("/proc/sys/net/ipv4/tcp_congestion_control").write_text("reno")
    ipv6_is_off = Path("/proc/sys/net/ipv6/conf/lo/disable_ipv6")
    if has_ipv6 := ipv6_is_off.exists() and ipv6_is_off.read_text() == "0\n":
        Path("/proc/sys/net/ipv6/ip_nonlocal_bind").write_text("1")
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        for request in (*ipv4, *(ipv6 if has_ipv6 else ())):
            kernel.send(request)
            if code := -_ERROR_OF_ACK.unpack_from(kernel.recv(4096))[0]:
                raise EnforcerError(f"cannot set up the sandbox's network: {os.strerror(code)}")
