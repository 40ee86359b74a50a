"""The commands. The only layer that prints or exits."""
