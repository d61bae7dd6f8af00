"""The failure that a person is meant to read."""

OWN_FAILURE = 125


class EnforcerError(Exception):
    """The message names the cause and, where there is one, the remedy."""
