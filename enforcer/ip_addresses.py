"""What kind of address this is, and whether the host has a server there."""

import sys
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

Address = IPv4Address | IPv6Address

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Older Pythons call these global. The second is a cloud's way to its own host.
_NOT_PUBLIC = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))
# Private and shared address space, and the block that VPN clients make addresses up in.
_COMPANY = tuple(
    map(
        ip_network,
        (
            "10.0.0.0/8",
            "172.16.0.0/12",
            "192.168.0.0/16",
            "100.64.0.0/10",
            "198.18.0.0/15",
            "fc00::/7",
        ),
    )
)
# Clouds' metadata services that lie within those: Alibaba's, Amazon's and Google's.
_METADATA = tuple(map(ip_network, ("100.100.100.200/32", "fd00:ec2::/32", "fd20:ce::254/128")))
_LISTENING = "0A"


def literal(host: str) -> Address | None:
    """Takes what `canonical_host` writes."""
    if host[0] == "[" or host.rpartition(".")[2].isdigit():
        return ip_address(host.strip("[]"))
    return None


def is_loopback(host: str) -> bool:
    address = literal(host)
    return address.is_loopback if address else host == "localhost"


def is_public(address: Address) -> bool:
    if isinstance(address, IPv4Address):
        listed = any(address in network for network in _NOT_PUBLIC)
        return address.is_global and not address.is_multicast and not listed
    if address in _NAT64:
        return is_public(IPv4Address(address.packed[-4:]))
    tunnelled = address.sixtofour or address.teredo
    return address in _GLOBAL_UNICAST and address.is_global and not tunnelled


def is_company_address(address: Address) -> bool:
    """Private, but neither this machine's loopback, its link, nor a cloud's metadata service."""
    return any(address in each for each in _COMPANY) and not any(
        address in each for each in _METADATA
    )


def host_listens(port: int) -> bool:
    """Whether a server takes loopback connections on this port, found without making one.

    A `connect` waits for this. psutil would first read every descriptor of every process.
    """
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        try:
            with open(table) as lines:
                next(lines)
                for line in lines:
                    _, local, _, state, _ = line.split(maxsplit=4)
                    if state != _LISTENING:
                        break  # listeners come first
                    if int(local[-4:], 16) == port and _takes_loopback(local[:-5]):
                        return True
        except FileNotFoundError:
            continue
    return False


def _takes_loopback(words: str) -> bool:
    numbers = (int(words[start : start + 8], 16) for start in range(0, len(words), 8))
    address = ip_address(b"".join(number.to_bytes(4, sys.byteorder) for number in numbers))
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
