"""Processes that run as the user, outside the sandbox, with no capability."""
