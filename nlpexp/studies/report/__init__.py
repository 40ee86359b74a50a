"""The verdict on a sweep, from its run folders alone. Nothing here imports torch."""
