"""The commands. Each imports only what it needs, because start-up time is felt."""
