"""Performs, as the user, the file changes and connects that the sandbox cannot.

`loop` receives each trapped syscall, `resolve` finds its paths, and `routes` picks how it is
handled. The `*_ops` modules and `renames` make the change, through the door in `lib/guard`.
"""
