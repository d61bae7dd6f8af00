"""Syscall policies as data, and how they are compiled and installed."""
