"""Attention without padding."""
