"""The run's only way to the network. It holds the credentials, and runs under a syscall filter."""
