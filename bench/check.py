"""The checker alone: CPU time for one decision, as the number of grants grows.

python -m bench.check
"""

import statistics
import time
from collections.abc import Callable

from enforcer.authority import checker, grants
from enforcer.authority.denials import Denial
from enforcer.authority.kinds.base import Origin
from enforcer.authority.operations import Effect
from enforcer.authority.selections import parse
from enforcer.authority.sources import Source, Witness
from enforcer.authority.state import MAIN_HOLDER, State
from enforcer.config.operations import to_operations
from enforcer.integrations.registry import all_schemas

SIZES = (10, 100, 1_000, 10_000)
ROUNDS = 15
CALLS = 200
ORIGIN = Origin("/home/user/project", "/home/user")

# What is granted many times over, and the effect under the grant with this number.
CASES: dict[str, tuple[str, Callable[[int], Effect]]] = {
    "write": (
        "write out/{}.csv",
        lambda n: Effect("write", {"path": f"{ORIGIN.cwd}/out/{n}.csv"}),
    ),
    "connect": (
        "connect db{}.example:5432",
        lambda n: Effect("connect", {"endpoint": f"db{n}.example:5432"}),
    ),
    "http, one host": (
        "http https://example.org/docs/{}/",
        lambda n: Effect("http", {"url": f"https://example.org/docs/{n}/a.html", "method": "GET"}),
    ),
    "issue, 3 fields": (
        "github.issue.create org/p{}",
        lambda n: Effect(
            "github.issue.create", {"repository": f"org/p{n}", "title": "9 bytes", "body": "1 byte"}
        ),
    ),
    "comment, one repository": (
        "github.issue.comment org/proj number={}",
        lambda n: Effect("github.issue.comment", {"repository": "org/proj", "number": str(n)}),
    ),
}


def main() -> None:
    print(f"{'one decision, CPU microseconds':<50}" + "".join(f"{n:>8,}" for n in SIZES), "grants")
    for name, (template, effect) in CASES.items():
        columns = [_measure(_holding(template, n), effect(n - 1), effect(n)) for n in SIZES]
        for row in columns[0]:
            print(f"{name + ': ' + row:<50}" + "".join(f"{each[row]:>8.1f}" for each in columns))


def _holding(template: str, count: int) -> State:
    state = State(to_operations(all_schemas()), ORIGIN)
    for text in map(template.format, range(count)):
        witness = Witness(Source.USER, "flag", "--grant", text)
        state, _ = grants.admit(state, parse(text, state.operations, ORIGIN), witness, 0)
    return state


def _measure(state: State, granted: Effect, refused: Effect) -> dict[str, float]:
    allowed = checker.attempt(state, granted, None, MAIN_HOLDER, 0)
    assert not isinstance(allowed, Denial)
    assert isinstance(checker.attempt(state, refused, None, MAIN_HOLDER, 0), Denial)
    _, reserved, lease, proofs = allowed
    return {
        "check_and_consume": _median(
            lambda: checker.check_and_consume(
                granted, lease.id, proofs, reserved, holder=MAIN_HOLDER, now=0
            )
        ),
        "mint, label, check": _median(
            lambda: checker.attempt(state, granted, None, MAIN_HOLDER, 0)
        ),
        "refuse": _median(lambda: checker.attempt(state, refused, None, MAIN_HOLDER, 0)),
    }


def _median(decide: Callable[[], object]) -> float:
    rounds = []
    for _ in range(ROUNDS):
        start = time.thread_time()
        for _ in range(CALLS):
            decide()
        rounds.append((time.thread_time() - start) / CALLS * 1e6)
    return statistics.median(rounds)


if __name__ == "__main__":
    main()
