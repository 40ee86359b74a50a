"""What a classifier learns from texts without labels, and from the names of its classes."""
