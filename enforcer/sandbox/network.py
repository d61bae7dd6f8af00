"""The sandbox's network: loopback only, with every address routed to it."""

import socket
from pathlib import Path

from pyroute2 import IPRoute

from enforcer.kernel import process
from enforcer.sandbox.addresses import OWN_IPV4, OWN_IPV6, RESOLVER

_LOOPBACK = 1
_LOCAL_TABLE = 255
_HOST_SCOPE = 254
_IFA_F_NODAD = 2


def enter() -> None:
    process.unshare(process.CLONE_NEWNET)


def configure() -> None:
    Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")
    with IPRoute(groups=0) as netlink:
        netlink.link("set", index=_LOOPBACK, state="up")
        netlink.addr("add", index=_LOOPBACK, address=OWN_IPV4, prefixlen=32)
        everything = {"type": "local", "oif": _LOOPBACK, "table": _LOCAL_TABLE}
        netlink.route("add", dst="0.0.0.0/0", scope=_HOST_SCOPE, prefsrc=OWN_IPV4, **everything)
        ipv6_is_off = Path("/proc/sys/net/ipv6/conf/lo/disable_ipv6")
        if ipv6_is_off.exists() and ipv6_is_off.read_text() == "0\n":
            Path("/proc/sys/net/ipv6/ip_nonlocal_bind").write_text("1")
            netlink.addr(
                "add", index=_LOOPBACK, address=OWN_IPV6, prefixlen=128, flags=_IFA_F_NODAD
            )
            netlink.route("add", dst="::/0", family=socket.AF_INET6, **everything)


def resolver_sockets() -> tuple[socket.socket, socket.socket]:
    datagrams = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    datagrams.bind((RESOLVER, 53))
    return datagrams, socket.create_server((RESOLVER, 53))
