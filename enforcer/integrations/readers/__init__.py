"""One reader for each protocol."""
