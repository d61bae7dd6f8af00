"""What a run changed, worked out from its undo data. It works with the user's own rights."""
