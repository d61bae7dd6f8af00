"""A replay of AgentDojo through the public API. See docs/evaluation.md."""
