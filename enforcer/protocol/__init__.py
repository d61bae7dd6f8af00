"""The messages between enforcer's processes, and the channel that carries them."""
