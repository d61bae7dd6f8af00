"""The checks at a run's end, and before `accept` or `undo` puts a file in place."""
