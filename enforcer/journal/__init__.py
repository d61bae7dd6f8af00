"""The chained, signed record of a run."""
