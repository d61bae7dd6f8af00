"""Run a command under leases. Every module here is private: the interface is the command line."""
