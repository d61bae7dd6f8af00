"""Turns a user's flags and profiles into a plan. Runs with that user's rights, never root's."""
