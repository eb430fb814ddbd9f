"""Graph models composed of blocks."""
