"""Layouts in which corpora are published."""
