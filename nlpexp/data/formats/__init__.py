"""A reader for each file format, and the choice among them."""
