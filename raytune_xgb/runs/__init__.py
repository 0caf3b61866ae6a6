"""What a run leaves behind, and the ways to look at it."""
