"""The only ctypes: thin wrappers that keep the kernel's names."""
