"""Loads every process's code once, before the first caller is accepted."""
