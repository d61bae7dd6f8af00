"""The MCP gateway: a server to the run's clients, and the only client of the real servers."""
