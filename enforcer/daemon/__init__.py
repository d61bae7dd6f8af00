"""The root processes: the listener and each run's monitor."""
