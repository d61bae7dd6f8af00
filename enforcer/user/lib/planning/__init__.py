"""Turns a user's flags and profiles into a plan."""
