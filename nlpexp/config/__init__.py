"""From overrides to the spec of a run. Nothing here imports torch."""
