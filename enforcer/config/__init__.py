"""What a profile may say, and helpers for reading configuration files."""
