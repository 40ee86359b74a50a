"""Who hears of a run's progress."""
