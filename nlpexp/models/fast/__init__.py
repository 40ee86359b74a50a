"""What is done for speed alone. Each has a plain path that it is tested against."""
