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


def only(calls: str, errno: int, reason: str, argument: int, *values: int) -> list[Rule]:
    """Refuses every other value. Seccomp has no `not in`, so unused bit prefixes are listed."""
    width = max(values).bit_length()
    tests = [Test(argument, "above", (1 << width) - 1)]
    for shift in range(width):
        prefixes = {value >> shift for value in values}
        others = {prefix ^ 1 for prefix in prefixes} - prefixes
        mask = (1 << width) - (1 << shift)
        tests += [Test(argument, "masked", other << shift, mask) for other in sorted(others)]
    return [Rule(calls, errno, reason, (test,)) for test in tests]
