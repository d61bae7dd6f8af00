"""What integrations are built from. Nothing here knows any one of them."""
