"""The root process. It answers a short table of requests, and reads nothing that a run chose.

listener   accepts a connection, and forks a launcher for it
greeting   learns who calls (peers) and what for, and starts the process that serves them
session    the requests that a monitor may then make; state, caches, cgroups and peek carry them out
retention  removes what the policy no longer wants kept
"""
