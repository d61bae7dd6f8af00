"""How slow file work tells the broker's loop to serve other calls meanwhile."""


class Postponed(Exception):
    """The call waits for work in another thread, and is then decided again from the start.

    So raise it before anything is spent or changed.
    """
