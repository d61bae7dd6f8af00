"""The administrator's policy: who may start runs, with what limits, and what they may grant."""
