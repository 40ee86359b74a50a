"""Which scores a run shows, and which of them to believe."""
