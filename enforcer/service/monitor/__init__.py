"""One run's ledger, checker and approvals."""
