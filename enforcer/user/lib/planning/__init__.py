"""Turns a user's flags and profiles into a plan: a run's grants, view and environment."""
