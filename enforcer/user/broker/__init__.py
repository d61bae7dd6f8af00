"""Performs, as the user, the file changes and connects that the sandbox cannot."""
