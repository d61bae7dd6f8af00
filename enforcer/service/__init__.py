"""Processes that run under service accounts and seccomp, with no capability."""
