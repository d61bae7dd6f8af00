"""The user's side of a run: its streams, the real terminal, and what is typed there."""
