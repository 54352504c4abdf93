"""MMPretrain components."""
