"""Process 1 of a sandbox, once it has given up its capabilities."""
