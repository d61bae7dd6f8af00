"""What confines the command: namespaces, file view, syscall filter and init."""
