"""Programs that run in the sandbox, as confined as the command."""
