"""A GitHub that follows the published GraphQL schema and REST description. See `server.py`."""
