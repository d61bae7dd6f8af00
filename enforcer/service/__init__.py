"""The machine's side: the administrator's policy, systemd, and clearing up."""
