"""Shows the user what a run holds for the host, and applies what they accept."""
