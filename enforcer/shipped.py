"""Finds `profiles/` and `systemd/`: in the package once installed, and beside it in a checkout."""

import os

_PACKAGE = os.path.dirname(os.path.realpath(__file__))
# What is shipped is trusted, and beside an installed package lie other packages' files. So only
# this file, which the wheel leaves out, can make us look there.
_IS_CHECKOUT = os.path.isfile(f"{_PACKAGE}/.checkout")


def directory(name: str) -> str:
    return os.path.join(os.path.dirname(_PACKAGE) if _IS_CHECKOUT else _PACKAGE, name)
