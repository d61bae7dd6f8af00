"""Compiles a syscall policy, and installs it.

There are two filters, and the kernel takes the stricter answer: the first knows only names, the
second only exceptions. Neither then depends on how libseccomp orders overlapping rules.
"""

import errno
import os
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from enforcer.errors import EnforcerError
from enforcer.kernel import seccomp
from enforcer.kernel.file_calls import memfd_create
from enforcer.seccomp import service_policy
from enforcer.seccomp.rules import Rule, Test
from enforcer.seccomp.sandbox_policy import ALLOWED, NUMBERS, RULES

try:
    import pyseccomp
except RuntimeError as error:
    raise EnforcerError(
        f"{error}; install libseccomp2 (Debian, Ubuntu, SUSE) or libseccomp (Fedora, Arch, Alpine)"
    ) from error

Filters = tuple[bytes, bytes]


def number_of(name: str) -> int | None:
    """None for a call that this architecture lacks, such as `open` on arm64."""
    number: int = NUMBERS.get(name) or pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name)
    return number if number >= 0 else None


def compile_policy(allowed: Iterable[str], rules: Sequence[Rule]) -> Filters:
    """A call that is neither allowed nor named by a rule gets ENOSYS."""
    names = _new_filter(pyseccomp.ERRNO(errno.ENOSYS))
    exceptions = _new_filter(pyseccomp.ALLOW)
    known = {*allowed, *(name for rule in rules for name in rule.calls.split())}
    numbers = {name: number for name in known if (number := number_of(name)) is not None}
    for number in numbers.values():
        names.add_rule(pyseccomp.ALLOW, number)
    for rule in rules:
        action = pyseccomp.NOTIFY if rule.errno is None else pyseccomp.ERRNO(rule.errno)
        for name in numbers.keys() & rule.calls.split():
            exceptions.add_rule(action, numbers[name], *map(_comparison, rule.tests))
    return _export(names), _export(exceptions)


def confine(filters: Sequence[bytes]) -> None:
    """Confines this thread and all that it starts. For a policy that traps nothing."""
    for program in reversed(filters):  # the list of names may leave out seccomp itself
        seccomp.load_filter(program)


@cache
def for_sandbox() -> Filters:
    return compile_policy(ALLOWED, RULES)


@cache
def for_monitor() -> Filters:
    return compile_policy(service_policy.MONITOR_ALLOWED, service_policy.MONITOR_RULES)


@cache
def for_journal() -> Filters:
    return compile_policy(service_policy.JOURNAL_ALLOWED, service_policy.JOURNAL_RULES)


@cache
def without_network() -> list[bytes]:
    """Refuses every new socket, and allows all else."""
    rules = _new_filter(pyseccomp.ALLOW)
    for name in ("socket", "io_uring_setup"):
        rules.add_rule(pyseccomp.ERRNO(errno.EACCES), name)
    return [_export(rules)]


def install() -> int:
    """Confine this process and all that it starts. Returns the broker's listener."""
    names, exceptions = for_sandbox()
    seccomp.load_filter(names)
    flags = (
        seccomp.SECCOMP_FILTER_FLAG_NEW_LISTENER | seccomp.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
    )
    try:
        return seccomp.load_filter(exceptions, flags)
    except OSError as error:
        cause = explain(error, os.uname().release)
        raise EnforcerError(f"cannot install the syscall filter: {cause}") from error


def explain(error: OSError, release: str) -> str:
    """Why the kernel of that release refused the filter, and what to do."""
    is_wsl = "microsoft" in release.lower()
    if error.errno == errno.EBUSY and is_wsl:
        # A process can have one listener, and WSL gives its own to process 1.
        return (
            "another seccomp listener already supervises all of WSL, as it does with mirrored or "
            "virtioproxy networking; set networkingMode=nat under [wsl2] in "
            "%UserProfile%\\.wslconfig, then run `wsl --shutdown`"
        )
    if error.errno == errno.EBUSY:
        return (
            "another seccomp listener already supervises enforcer; "
            "start it outside that sandbox or container"
        )
    if error.errno == errno.EINVAL:
        update = "; use WSL 2, and run `wsl --update` in Windows" * is_wsl
        return f"this kernel is too old; Linux 6.1 or newer is needed{update}"
    return str(error)


def _new_filter(default: int) -> Any:
    rules = pyseccomp.SyscallFilter(default)
    rules.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.ERRNO(errno.ENOSYS))
    return rules


def _comparison(test: Test) -> Any:
    if test.relation == "above":
        return pyseccomp.Arg(test.argument, pyseccomp.GT, test.value)
    return pyseccomp.Arg(test.argument, pyseccomp.MASKED_EQ, test.mask, test.value)


def _export(rules: Any) -> bytes:
    with open(memfd_create("filter"), "w+b") as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
