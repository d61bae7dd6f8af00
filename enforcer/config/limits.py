"""`[limits]`: how much memory, how many processes and how much time a run may take."""

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from enforcer.text import quoted

_SIZE = re.compile(r"([0-9]{1,6}(?:\.[0-9]{1,3})?) ?([MGT])(?:i?B)?", re.IGNORECASE)
_DURATION = re.compile(r"([0-9]{1,6}(?:\.[0-9]{1,3})?) ?([smhd])")
_BYTES = {"M": 2**20, "G": 2**30, "T": 2**40}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_MAX_PROCESSES = 2**22  # the kernel's PID_MAX_LIMIT


def in_bytes(text: str) -> int:
    match = _SIZE.fullmatch(text.strip())
    if not match or not float(match[1]):
        raise ValueError(f"{quoted(text)} is not a size such as '512M' or '4G'")
    return int(float(match[1]) * _BYTES[match[2].upper()])


def in_seconds(text: str) -> float:
    match = _DURATION.fullmatch(text.strip())
    if not match or not float(match[1]):
        raise ValueError(f"{quoted(text)} is not a time such as '90s', '30m', '8h' or '7d'")
    return float(match[1]) * _SECONDS[match[2]]


def _check_size(text: str) -> str:
    in_bytes(text)
    return text.strip()


def _check_duration(text: str) -> str:
    in_seconds(text)
    return text.strip()


Size = Annotated[str, AfterValidator(_check_size)]
Duration = Annotated[str, AfterValidator(_check_duration)]


class Limits(BaseModel):
    """Values stay as they were written, so that messages can repeat them."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    memory: Size | None = None
    processes: Annotated[int, Field(strict=True, ge=1, le=_MAX_PROCESSES)] | None = None
    time: Duration | None = None

    def amount(self, name: str) -> float | None:
        """In bytes, processes or seconds."""
        value = getattr(self, name)
        if value is None:
            return None
        return {"memory": in_bytes, "time": in_seconds}.get(name, float)(value)
