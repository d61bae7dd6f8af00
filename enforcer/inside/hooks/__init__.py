"""Answers an agent's hooks. They preview and explain; the broker and the gateway enforce."""
