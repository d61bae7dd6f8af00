"""Reads model requests for what they ask the provider to do on the network."""
