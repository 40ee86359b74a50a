"""One run, from its config to its folder, and the saved model."""
