"""The exception by which the guard refuses a change."""

import errno

from enforcer.authority.codes import Code
from enforcer.authority.denials import Denial


class Refusal(OSError):
    """Uncaught, the call fails with EACCES and the journal gets the denial."""

    def __init__(
        self,
        path: str,
        code: Code,
        cause: str,
        remedy: str,
        selection: str | None = None,
        brief: str = "",
    ) -> None:
        """`brief` is the cause, for a reader who knows the path."""
        super().__init__(errno.EACCES, brief or cause)
        self.path = path
        self.denial = Denial(code, cause, remedy, selection)
