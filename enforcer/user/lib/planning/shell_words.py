"""Reads a shell's start-up file as text, without running it."""

import re

_ASSIGNMENT = r"""[\w.-]+=(?:'[^'\n]*'|"(?:\\.|[^"\\\n])*"|\$\([^()\n]*\)|\\.|[^\s'"\\;&|()`])*"""
_SEVERAL = re.compile(
    rf"^([ \t]*(?:export|alias) )[ \t]*((?:{_ASSIGNMENT}[ \t]+)+)(?=[\w.-]+=)", re.MULTILINE
)


def one_assignment_per_line(script: str) -> str:
    """Gives each name in `export A=1 B=2`, or in such an `alias`, a command of its own."""

    def split(found: re.Match[str]) -> str:
        command, leading = found.groups()
        return "".join(f"{command}{each}\n" for each in re.findall(_ASSIGNMENT, leading)) + command

    return _SEVERAL.sub(split, script)
