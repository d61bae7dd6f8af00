"""Keeps an adversary's strings harmless on their way to a person."""


def printable(text: str) -> str:
    """Spell out control, invisible and undecodable characters. Accents stay as they are."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def quoted(text: str) -> str:
    return f"'{printable(text)}'"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
