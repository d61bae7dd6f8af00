"""Reads the user's profiles, paths and credentials, at launch and for each later grant."""
