import pytest

from enforcer.api import Guard, Refused


def test_granting_what_a_spent_budget_suggests_adds_one_use():
    guard, call = Guard(), ("connect", {"endpoint": "db.example:5432"})
    guard.grant("connect db.example:5432 uses=2 ttl=1h")
    for _ in range(2):
        guard.check(*call)
    with pytest.raises(Refused) as spent:
        guard.check(*call)
    guard.grant(spent.value.selection)
    guard.check(*call)
    with pytest.raises(Refused, match="too few uses"):
        guard.check(*call)
