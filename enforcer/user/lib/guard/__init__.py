"""Decides which host files are protected, and checks every change to the host at the door."""
