"""How a call that must wait tells the broker's loop to serve other calls meanwhile."""


class Postponed(Exception):
    """The call is retried from the start in a moment, as when another thread is working for it.

    So raise it before anything is spent or changed.
    """
