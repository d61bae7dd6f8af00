"""All that holds a capability: as root, or with no service in a user namespace."""
