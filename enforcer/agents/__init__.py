"""What connects agents to the checker: hooks, the MCP gateway and the compiler."""
