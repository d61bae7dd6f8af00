"""Writes one run's journal, and alone holds the signing key."""
