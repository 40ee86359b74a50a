"""All that happens before a run loads its weights."""
