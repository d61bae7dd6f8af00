"""Addresses inside a sandbox. Every address there is routed to its own loopback device."""

from ipaddress import IPv4Network

RESOLVER = "127.0.0.53"
# Resolvers skip a family for which the machine has only a loopback address.
OWN_IPV4 = "198.18.0.1"
OWN_IPV6 = "fd00:656e:666f::1"
# DNS hands these out, one for each name, and no packet for one leaves the sandbox. Programs that
# guard against private addresses refuse every reserved range, so this is part of a military
# block, which counts as public but which nobody connects to by number.
SYNTHETIC = IPv4Network("29.197.0.0/16")
# Where `enforcer mcp` finds the gateway. No name resolves to it, and nothing inside listens there.
MCP_ADDRESS = ("198.18.0.2", 1)
