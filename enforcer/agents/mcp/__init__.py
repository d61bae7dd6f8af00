"""The MCP gateway: a server to the run's clients, and the only client of the real servers."""

# Where `enforcer mcp` finds the gateway. No name resolves to it, and nothing inside listens there.
MCP_ADDRESS = ("198.18.0.2", 1)
