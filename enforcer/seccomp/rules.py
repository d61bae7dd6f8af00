"""The parts that a syscall policy is made of."""

from typing import Literal, NamedTuple


class Test(NamedTuple):
    argument: int
    relation: Literal["masked", "above"]
    value: int
    mask: int = 0xFFFFFFFF  # the kernel ignores the upper half of an int


class Rule(NamedTuple):
    """Applies when all its tests hold. A call that no rule of its name matches is allowed."""

    calls: str
    errno: int | None  # None: the broker answers
    reason: str
    tests: tuple[Test, ...] = ()


def equals(argument: int, value: int) -> Test:
    return Test(argument, "masked", value)


def any_bit(calls: str, errno: int | None, reason: str, argument: int, bits: int) -> list[Rule]:
    each = [1 << shift for shift in range(32) if bits >> shift & 1]
    return [Rule(calls, errno, reason, (Test(argument, "masked", bit, bit),)) for bit in each]
