"""The root process. It answers a short table of requests, and reads nothing that a run chose."""
