"""`enforcer install`, which an administrator runs as root."""
