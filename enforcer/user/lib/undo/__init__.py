"""Keeps what a run replaces, and puts it back. All of it works with the user's own rights."""
