"""The run's only way to the network. It runs as the user and holds the credentials."""
