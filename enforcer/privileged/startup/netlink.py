"""Prints the netlink requests that set up a sandbox's network, in hex: a line for IPv4, then IPv6.

It is a program of its own because pyroute2 would add 11 MB to every process of every run.
"""

import socket
import sys

from pyroute2 import IPBatch

from enforcer.protocol.addresses import OWN_IPV4, OWN_IPV6

_LOOPBACK = 1
_LOCAL_TABLE = 255
_HOST_SCOPE = 254
_IFA_F_NODAD = 2


def main() -> None:
    everything = {"type": "local", "oif": _LOOPBACK, "table": _LOCAL_TABLE}
    with IPBatch() as requests:
        requests.link("set", index=_LOOPBACK, state="up")
        requests.addr("add", index=_LOOPBACK, address=OWN_IPV4, prefixlen=32)
        requests.route("add", dst="0.0.0.0/0", scope=_HOST_SCOPE, prefsrc=OWN_IPV4, **everything)
        _print(requests.batch)
        requests.reset()
        requests.addr("add", index=_LOOPBACK, address=OWN_IPV6, prefixlen=128, flags=_IFA_F_NODAD)
        requests.route("add", dst="::/0", family=socket.AF_INET6, **everything)
        _print(requests.batch)


def _print(batch: bytes) -> None:
    while batch:
        length = int.from_bytes(batch[:4], sys.byteorder)
        print(batch[:length].hex(), end=" ")
        batch = batch[length:]
    print()


if __name__ == "__main__":
    main()
