"""Texts without answers in a run: reading them, planning their use, and showing what they gave."""
