"""How a call that must wait tells the broker's loop to serve other calls meanwhile."""


class Postponed(Exception):
    """The call is decided again from the start in a moment, as when another thread works for it.

    So raise it before anything is spent or changed.
    """
