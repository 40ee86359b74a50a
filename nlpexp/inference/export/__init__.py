"""Exports of a saved model, each checked against its source."""
