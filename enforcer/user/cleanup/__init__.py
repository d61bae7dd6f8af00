"""Short jobs on the user's files, such as closing a run."""
