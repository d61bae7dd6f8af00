"""The planner plans nothing until it is told the administrator's ceiling, or that there is none."""

import pytest

ROUTE = ["db.example:1=127.0.0.1:1"]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"type": "begin"}, "was not told the administrator's ceiling"),
        ({"type": "begin", "ceiling": "*"}, "was not told the administrator's ceiling"),
        ({"type": "survey", "id": 1, "offers": []}, "was not told the administrator's ceiling"),
        ({"type": "begin", "ceiling": []}, "--connect-to"),
    ],
)
def test_a_missing_or_empty_ceiling_yields_no_plan(start_planner, message, cause):
    planner = start_planner(message, connect_to=ROUTE)
    assert planner.outcome["type"] == "failed"
    assert cause in planner.outcome["message"]
    assert planner.process.wait() == 0


@pytest.mark.parametrize("ceiling", [None, ["connect"]])
def test_a_ceiling_that_allows_it_yields_a_plan(start_planner, ceiling):
    planner = start_planner({"type": "begin", "ceiling": ceiling}, connect_to=ROUTE)
    assert planner.setup["routes"] == {"db.example:1": ["127.0.0.1", 1]}
