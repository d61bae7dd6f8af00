"""Builds a sandbox's namespaces and mounts, with the user's ids and a few capabilities.

None of those capabilities bypasses file permissions, so a view shows only what the user can reach.
"""
