"""Connections that an agent makes for itself, can do without, and has no setting to stop."""

from collections.abc import Mapping

import psutil

from enforcer.config.agents import Agent


class Needless:
    def __init__(self, agents: Mapping[str, Agent]) -> None:
        self._programs = {
            (endpoint, name) for name, agent in agents.items() for endpoint in agent.needless
        }

    def covers(self, endpoint: str, pid: int) -> bool:
        """Any process can take the agent's name, but all that it gains is a refusal."""
        if not (names := [name for each, name in self._programs if each == endpoint]):
            return False
        try:
            return psutil.Process(pid).name() in names
        except psutil.Error:
            return False
