"""Calls to an MCP tool that nothing describes. No two are alike, so the whole tool is on offer."""

from enforcer.authority.denials import Denial
from enforcer.authority.kinds import KINDS, arguments
from enforcer.authority.operations import Effect
from enforcer.authority.selections import Selection, as_flag, spell
from enforcer.authority.state import State

CALL = "mcp.call"


def whole_tool(effect: Effect) -> Selection:
    patterns = {
        "tool": KINDS["name"].literal(effect.fields["tool"]),
        "arguments": arguments.encode({arguments.ANY: arguments.ANY}),
    }
    return Selection(CALL, patterns, uses=None)


def offers_whole_tool(effect: Effect, denial: Denial, leads_to: str | None) -> bool:
    """The gateway sets `leads_to` unless the user has described the tool, or limited it."""
    is_lacking = denial.code in ("not-granted", "budget-spent")
    return effect.operation == CALL and leads_to is not None and is_lacking


def with_whole_tool(state: State, denial: Denial, effect: Effect) -> Denial:
    selection = spell(whole_tool(effect), state.operations[CALL])
    remedy = f"allow every call of this tool from outside the sandbox with {as_flag(selection)}"
    return denial._replace(remedy=remedy, selection=selection)
