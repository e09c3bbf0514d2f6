"""Matrix and dot products."""
