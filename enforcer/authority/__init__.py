"""Who may fill which field, and the one transition that spends a lease. No I/O."""
