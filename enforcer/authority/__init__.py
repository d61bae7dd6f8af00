"""Grants, leases and the checker that allows or refuses each effect. It does no I/O."""
