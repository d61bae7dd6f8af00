"""What several of the user's processes share. None of it is a process."""
