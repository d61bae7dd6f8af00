"""Addresses inside a sandbox. Every address there is routed to its own loopback device."""

from ipaddress import IPv4Network

RESOLVER = "127.0.0.53"
# Resolvers skip a family for which the machine has only a loopback address.
OWN_IPV4 = "198.18.0.1"
OWN_IPV6 = "fd00:656e:666f::1"
# DNS hands these out, one for each name. The range is reserved for benchmarks (RFC 2544).
SYNTHETIC = IPv4Network("198.19.0.0/16")
