"""Smaller models that are made of a checkpoint: a static table, and a trimmed vocabulary."""
