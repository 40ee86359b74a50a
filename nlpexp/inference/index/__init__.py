"""Notes kept with their vectors, to be searched."""
