"""The tensor data mover of gfx1250."""
