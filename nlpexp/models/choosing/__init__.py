"""`model=auto`: which model suits the data, by rules where they can tell and by measuring where they cannot."""
